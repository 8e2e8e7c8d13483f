"""The soak's server, with faults for the soak to find."""

import sys

PLANTED = (sys.executable, "-m", "tests.support.planted_faults")


def main():
    from benchmarks.soak import census
    from lastword.hosting.answer_stream import AnswerStream
    from lastword.observe.logs import RequestLog
    from lastword.service.memory import UnreadBytes
    from lastword.v1 import inference_pb2 as pb

    leaked = []

    def call_ended(log, call, original=RequestLog.call_ended):
        leaked.append(call)
        for _ in range(2 if call.request_id == "call-77" else 1):
            original(log, call)

    def done(stream, ending, original=AnswerStream._done):
        response = original(stream, ending)
        if response.done.stop_reason == pb.STOP_REASON_MAX_TOKENS and stream.call.request_id[:6] == "call-3":
            response.done.stop_reason = pb.STOP_REASON_EOS
        return response

    def hold_reply(unread, key, size):
        unread.budget.add(key, size)

    RequestLog.call_ended, AnswerStream._done, UnreadBytes.hold_reply = call_ended, done, hold_reply
    census.main()


if __name__ == "__main__":
    main()
