"""Drives decoders and engines directly."""

import itertools
import os
from unittest import mock

import numpy as np
import onnx_ir as ir

from lastword.convert.pull import pull
from lastword.engine.cache.manager import CacheManager
from lastword.engine.generate.decoder import Chunk
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.load import load_decoder
from lastword.runtime.session import open_session
from lastword.runtime.signature import read_signature
from lastword.runtime.stored_graph import read_graph
from tests.support.tiny import write_checkpoint

TOKENS = np.random.default_rng(0).integers(0, 301, 50).tolist()


def load(folder, kernels, *, threads=2, megabytes=64, context=1024, **options):
    budget = CacheBudget(context, megabytes)
    return load_decoder(folder / "model.onnx", budget, threads=threads, kernels=kernels, **options)


def build(tmp_path, precision="int8", **settings):
    """The version folder of a tiny random model."""
    checkpoint = write_checkpoint(tmp_path / "source", **settings)
    return pull(str(checkpoint), tmp_path / "model", precision=precision)


def edit_graph(folder, edit):
    model = ir.load(folder / "model.onnx")
    edit(model.graph)
    ir.save(model, folder / "model.onnx")


def first(graph, op_type):
    return next(node for node in graph if node.op_type == op_type)


def logits_of(decoder, *batch):
    """[rows, vocabulary] from one step."""
    return np.array([row.whole() for row in decoder.run(batch)])


def logits_after(decoder, token_ids, ends, first_block=0, *, is_long=True):
    """Runs one sequence in chunks that end at `ends`, and gives the logits at the end of each."""
    cache = CacheManager(decoder.cache)
    for pool, _ in itertools.product(cache.pools.values(), range(first_block)):
        pool.take()
    lease, rows = cache.lease(None, token_ids, ()), []
    start = cache.match(lease, 0)
    for end in ends:
        while start < end:
            assert cache.reserve(lease, end)
            stop = min(end, start + cache.room(lease, start))
            tables = {group: table.blocks for group, table in lease.tables.items()}
            chunk = Chunk("only", start, token_ids[start:stop], tables, int(stop == end), is_long)
            rows.extend(logits_of(decoder, chunk))
            cache.commit(lease, token_ids, start := stop)
    return np.array(rows)


def in_blocks(decoder, blocks):
    """A Chunk's tables, for a model with no recurrent layer."""
    return dict.fromkeys(decoder.cache.block_counts, blocks)


def stock_logits(folder, token_ids):
    """[tokens, vocabulary] from the stored graph on stock kernels, at their most exact."""
    model = read_graph(folder / "model.onnx")
    for node in model.graph:
        if node.op_type == "MatMulNBits":
            node.attributes.add(ir.AttrInt64("accuracy_level", 0))
    feeds = {"input_ids": np.array([token_ids]), "attention_mask": np.ones((1, len(token_ids)), np.int64)}
    if any(value.name == "position_ids" for value in model.graph.inputs):
        feeds["position_ids"] = np.arange(len(token_ids))[None]
    feeds |= {past.input_name: past.at_start() for past in read_signature(model).pasts}
    return exact_session(model, folder).run(["logits"], feeds)[0][0]


def exact_session(model, folder):
    """At 8 bits QMoE has no accuracy level that keeps its inputs in float32, but it has this variable."""
    with mock.patch.dict(os.environ, ORT_QMOE_CPU_QNBIT_GEMM="0"):
        return open_session(model, folder, threads=2)


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def mean_kl(exact_logits, logits):
    exact = log_softmax(exact_logits)
    return (np.exp(exact) * (exact - log_softmax(logits))).sum(axis=1).mean()


def assert_near(logits, expected, share):
    """Within a share of the logits' spread, which differs a hundredfold between families."""
    np.testing.assert_allclose(logits, expected, rtol=0, atol=share * expected.std())


def relative_error(values, expected):
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)


def assert_as_stored(logits, folder, rows, share):
    """Against stock kernels on TOKENS. They keep rotated inputs in float32, which ours round to 8 bits."""
    expected = stock_logits(folder, TOKENS)[rows]
    if any(node.op_type == "Rotate" for node in read_graph(folder / "model.onnx").graph):
        assert relative_error(logits, expected) < 0.05
    else:
        assert_near(logits, expected, share)


def assert_same_bits(actual, expected):
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(np.asarray(actual).view(np.uint32), np.asarray(expected).view(np.uint32))


def step(engine):
    plan, admissions = engine.plan()
    return admissions + engine.run(plan)


def run_to_end(engine, *requests):
    """Adds the requests, and gives the events of all that the engine holds."""
    for request in requests:
        engine.add(request)
    events = []
    for _ in range(100_000):
        if engine.is_idle:
            return events
        events += step(engine)
    raise AssertionError("the engine never finished")


def of(request, kind, events):
    return [event for event in events if event.request is request and isinstance(event, kind)]
