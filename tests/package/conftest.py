import os
import signal

# Tests run side by side, and OpenMP's threads spin while they wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

# A shell's background job ignores SIGINT, and so would the tests of Ctrl-C and their children.
signal.signal(signal.SIGINT, signal.default_int_handler)
