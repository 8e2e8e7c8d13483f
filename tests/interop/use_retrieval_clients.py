"""Calls a server with unmodified clients of TEI and Cohere, and prints what they saw as JSON."""

import json
import sys

import cohere
import huggingface_hub
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

URL, KEY, QUERY, *DOCUMENTS = sys.argv[1:]


def hub(model):
    return huggingface_hub.InferenceClient(f"{URL}/models/{model}", token=KEY)


def complaint(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except Exception as error:
        return str(error)
    return ""


def llama_index_ranks():
    reranker = TextEmbeddingInference(base_url=URL, top_n=len(DOCUMENTS), auth_token=f"Bearer {KEY}")
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in DOCUMENTS]
    ranked = reranker.postprocess_nodes(nodes, query_str=QUERY)
    return [[DOCUMENTS.index(node.text), node.score] for node in ranked]


embedder = TextEmbeddingsInference(model_name="minilm", base_url=URL, auth_token=KEY)
rerank = cohere.ClientV2(KEY, base_url=URL).rerank
ranked = rerank(model="reranker", query=QUERY, documents=DOCUMENTS)
seen = {
    "hub_vectors": hub("minilm").feature_extraction(DOCUMENTS).tolist(),
    "hub_cosines": hub("minilm").sentence_similarity(QUERY, DOCUMENTS),
    "hub_labels": [
        [each.label, each.score] for each in hub("classifier").text_classification("a b", top_k=2)
    ],
    "hub_words": [
        [each.word, each.start, each.end] for each in hub("tagger").token_classification("é a b c")
    ],
    "hub_complaint": complaint(hub("minilm").feature_extraction, "word " * 600),
    "llama_index_vectors": embedder.get_text_embedding_batch(DOCUMENTS),
    "llama_index_ranks": llama_index_ranks(),
    "cohere_ranks": [[result.index, result.relevance_score] for result in ranked.results],
    "cohere_complaint": complaint(rerank, model="rerank-v3.5", query=QUERY, documents=DOCUMENTS),
}
print(json.dumps(seen))
