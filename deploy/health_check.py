"""The image's health check. It exits with status 0 if the server in this container answers."""

import os
import ssl
from pathlib import Path
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

# The request holds no secret, and a certificate is seldom made out to the loopback address.
tls = ssl.create_default_context()
tls.check_hostname = False
tls.verify_mode = ssl.CERT_NONE

url = Path(os.environ["S2S_URL_FILE"]).read_text().strip()
build_opener(ProxyHandler({}), HTTPSHandler(context=tls)).open(f"{url}/health", timeout=10).close()
