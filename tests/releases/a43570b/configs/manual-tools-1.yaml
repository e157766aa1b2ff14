tools:
  functions: [home.py:set_light]    # or package.module:function
  mcp:
    notes: {command: python, args: [./notes_server.py], env: {NOTES_TOKEN: "${NOTES_TOKEN}"}}
    shop: {url: "http://127.0.0.1:9000/mcp", headers: {Authorization: "Bearer ${SHOP_KEY}"}, only: [find_order]}
  timeout: 30
