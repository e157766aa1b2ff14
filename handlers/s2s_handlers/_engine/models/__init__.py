"""A package for each model. All have the same layout.

| Module     | Runs in     | Job                                                            |
|------------|-------------|----------------------------------------------------------------|
| `client`   | the handler | Submits requests and reads their outputs                       |
| `messages` | both        | What crosses between the two                                   |
| `runner`   | the engine  | Keeps each request's progress, and offers the next step        |
| `network`  | the engine  | The model in ordinary PyTorch                                  |
| `plain`    | the engine  | A backend that runs the steps with that network, on any device |
| `fast`     | the engine  | A backend that runs them as CUDA graphs                        |
| `startup`  | the engine  | Chooses the backend, checks it, and sizes it to the GPU        |
"""
