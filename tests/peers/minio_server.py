"""A MinIO server of the test's own, with static credentials. `install-minio` provides it."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager

from programs import ROOT, eventually, free_addresses
from pyarrow import fs

KEY, SECRET = "a-key-for-tests", "a-secret-for-tests"


class Minio:
    def __init__(self, process, address):
        self.process = process
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.files = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=address,
            scheme="http",
            allow_bucket_creation=True,
        )

    def put(self, key, content):
        with self.files.open_output_stream(key) as out:
            out.write(content)

    def get(self, key):
        return self.files.open_input_file(key).read()

    def keys(self, prefix):
        found = self.files.get_file_info(fs.FileSelector(prefix, True, recursive=True))
        return sorted(info.path for info in found if info.is_file)

    def pause(self, seconds):
        self.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.process.send_signal(signal.SIGCONT)


@contextmanager
def minio_server(host="127.0.0.1"):
    """With one bucket, `lab`."""
    (address,) = free_addresses(1, host)
    variables = {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [ROOT / "target/minio/bin/minio", "server", "--quiet", f"{folder}/data"]
        command += ["--address", address]
        process = subprocess.Popen(command, env=variables | {"HOME": folder})
        try:
            minio = Minio(process, address)

            def has_bucket():
                try:
                    minio.files.create_dir("lab")
                except OSError:
                    return False
                return True

            eventually(has_bucket)
            yield minio
        finally:
            process.kill()
            process.wait()
