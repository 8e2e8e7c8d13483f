"""The scripted server with budgets that a test can fill quickly, and no more than 1,024 files.

It logs each validation of a Generate request, so that they can be counted.
"""

import logging
import resource
import sys

SMALL_BUDGETS = (sys.executable, "-m", "tests.support.small_budgets")
UNREAD_BYTES = 8 << 20


def main():
    from lastword.core import limits
    from lastword.service import inference
    from tests.support import scripted_server

    def validate(proto, *arguments, original=inference.validate):
        logging.getLogger("lastword").info("validating %s", proto.cache_salt)
        return original(proto, *arguments)

    inference.validate = validate
    limits.UNREAD_BYTES, limits.SILENT_SECONDS = UNREAD_BYTES, 3
    limits.WHOLE_ANSWER_BYTES, limits.WHOLE_BODY_BYTES = UNREAD_BYTES // 2, 128 << 10
    limits.PIXEL_BYTES = 20_000
    limits.TRITON_LOGPROBS_BYTES = UNREAD_BYTES // 8
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    scripted_server.main()


if __name__ == "__main__":
    main()
