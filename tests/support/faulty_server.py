"""The scripted server, in which a request's id may name a function that is to fail for that request alone.

The id `Class.method:N` has the method fail from its N-th call for that request on, counting from 0.
Anything after a `/` only makes the id unique.
"""

import functools
import itertools
import sys

FAULTY = (sys.executable, "-m", "tests.support.faulty_server")
MESSAGE = "injected fault"


def main():
    from lastword.engine.embed.engine import EmbeddingEngine
    from lastword.engine.embed.scheduler import Job
    from lastword.engine.generate.ngram_drafter import NgramDrafter
    from lastword.engine.generate.scheduler import Scheduler
    from lastword.engine.generate.sequence import Sequence
    from lastword.hosting.answer_stream import AnswerStream
    from lastword.hosting.embedding_streams import ScoreStream, VectorStream
    from lastword.hosting.runner import Runner
    from lastword.http import generation
    from lastword.http.exchange import Exchange
    from lastword.observe.logs import RequestLog
    from lastword.observe.metrics import Metrics
    from lastword.rpc import services
    from lastword.rpc.triton.generation import Generation
    from tests.support import scripted_server

    ids, counts = {}, {}  # an engine knows a request by its object

    def trip(place, request_id):
        wanted, _, first = request_id.partition("/")[0].partition(":")
        if wanted == place and next(counts.setdefault(request_id, itertools.count())) >= int(first):
            raise RuntimeError(MESSAGE)

    def before(owner, name, action):
        original = getattr(owner, name)

        @functools.wraps(original)
        def preceded(*arguments, **options):
            action(*arguments)
            return original(*arguments, **options)

        setattr(owner, name, preceded)

    def inject(owner, names, id_of):
        for name in names.split():
            place = f"{owner.__name__.rpartition('.')[2]}.{name}"
            before(owner, name, lambda *arguments, place=place: trip(place, id_of(*arguments)))

    def id_of_first(holder, *_):
        return ids.get(holder.request, "")

    before(Runner, "submit", lambda _, stream: ids.update({stream.request: stream.call.request_id}))
    inject(Sequence, "catch_up advance", id_of_first)
    inject(Scheduler, "_find_room", lambda _, sequence, plan: id_of_first(sequence))
    inject(NgramDrafter, "_matcher_of", lambda _, sequence: id_of_first(sequence))
    inject(Job, "__init__", lambda _, request, key: ids.get(request, ""))
    inject(Job, "candidates record", id_of_first)
    inject(EmbeddingEngine, "_result", lambda _, request, *__: ids.get(request, ""))
    for stream in (AnswerStream, VectorStream, ScoreStream):
        inject(stream, "receive _add _wind_up _take _done", id_of_first)
    for observer in (Metrics, RequestLog):
        inject(observer, "call_ended", lambda _, call: call.request_id)
    inject(generation, "_frames", lambda writer, answer, event: answer.started.request_id)
    inject(Exchange, "build_reply take", lambda exchange, *_: exchange.request_id)
    inject(Generation, "_response", lambda job, started, *_: started.request_id)

    class Context:
        """gRPC's own is written in C, and cannot be patched. It fails once, as one bad message would."""

        def __init__(self, context):
            self._context = context
            self._id = dict(context.invocation_metadata()).get("fault", "")

        async def write(self, response):
            request_id, self._id = self._id, ""
            trip("Context.write", request_id)
            self._id = request_id
            await self._context.write(response)

    write_all = services._write_all
    services._write_all = lambda responses, context: write_all(responses, Context(context))
    scripted_server.main()


if __name__ == "__main__":
    main()
