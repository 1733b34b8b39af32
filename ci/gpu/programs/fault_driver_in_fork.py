"""The parent counts the devices through cuda-python, and its fork wants a context."""

import os

from cuda.bindings import driver

driver.cuInit(0)
print(driver.cuDeviceGetCount()[1], flush=True)
if os.fork() == 0:
    status, _ = driver.cuDevicePrimaryCtxRetain(0)
    raise SystemExit(0 if status == 0 else status.name)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
