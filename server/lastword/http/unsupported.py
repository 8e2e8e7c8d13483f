"""Fields that would change an answer on the server that defines them, and that we cannot honour.

Each is refused by name, unless it has a value that changes nothing: many clients send every field there is.
A field that only tunes one of these, as `mirostat_tau` does, needs no row.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from lastword.http.fields import OFF, Fields

TEXT_ONLY = "this server takes only text and images, and gives only text"
STATELESS = "this server stores nothing, so set store to false and send the whole conversation as input"

_SAMPLERS = "use temperature, top_k, top_p, min_p, typical_p and the penalties"
_LEAVE_OUT = "leave it out"


@dataclass(frozen=True)
class _AtMost:
    limit: float

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and value <= self.limit


@dataclass(frozen=True)
class _Row:
    names: str
    remedy: str
    neutral: Container[object] = OFF


SETTINGS = (
    _Row("mirostat dry_multiplier xtc_probability dynatemp_range use_beam_search", _SAMPLERS),
    _Row("top_n_sigma", _SAMPLERS, _AtMost(0)),
    _Row("adaptive_target", _SAMPLERS, _AtMost(-1e-9)),
    _Row("min_keep", _SAMPLERS, _AtMost(1)),
    _Row("tfs_z", _SAMPLERS, (0, 1)),
    _Row("penalize_newline", "a newline is a token like any other", (True,)),
    _Row("allowed_token_ids bad_words", "use logit_bias or a constraint"),
    _Row("logits_processors vllm_xargs watermarking repetition_detection", _LEAVE_OUT),
    _Row("prompt_logprobs", "use /v1/completions or /v1/chat/completions", ()),
    _Row("logprob_token_ids", "ask for the likeliest tokens"),
    _Row("return_token_ids return_tokens_as_token_ids", "a chat's logprobs have ids, and so has /completion"),
    _Row("return_token_offsets return_prompt_text return_weight_versions", _LEAVE_OUT),
    _Row("include_stop_str_in_output", "the reply has it in lastword.stop_string"),
    _Row("preserved_tokens", "set skip_special_tokens to false"),
    _Row("n_indent t_max_predict_ms", "end the answer with stop or a limit on tokens", _AtMost(0)),
    _Row("truncation_side", "a prompt loses its start", ("left",)),
    _Row("grammar_lazy", "a grammar holds from the first token"),
    _Row("guided_whitespace_pattern structural_tag", "write a grammar"),
    _Row("image_data", "send a prompt that has prompt_string and multimodal_data"),
    _Row("prompt_embeds", TEXT_ONLY),
    _Row("lora", "merge the adapter into a model of its own"),
    _Row("kv_transfer_params ec_transfer_params", "each replica computes its own prompts"),
)
STRUCTURED_OUTPUTS = (
    _Row("disable_any_whitespace whitespace_pattern structural_tag", "write a grammar"),
    _Row("disable_additional_properties", "set additionalProperties to false in the schema"),
)
REASONING = (
    _Row("mode", _LEAVE_OUT, ("standard",)),
    _Row("experimental", _LEAVE_OUT),
)
_CONVERSATION = (
    _Row("generation_prompt", "end with a message of the assistant's, and set continue_final_message"),
    _Row("chat_template", "fill it in yourself, and use /v1/completions"),
    _Row("add_special_tokens", "the chat template writes them"),
    _Row("include_reasoning", "reasoning has a field of its own, which you can drop", (True,)),
    _Row("reasoning_format", "reasoning always has a field of its own", ("auto", "deepseek")),
    _Row("parse_tool_calls", "calls always have a field of their own", (True,)),
    _Row("moderation web_search_options", "this server runs only the model", ()),
)
CHAT = (
    *_CONVERSATION,
    _Row("functions", "use tools"),
    _Row("function_call", "use tool_choice", ("none", "auto")),
    _Row("audio", TEXT_ONLY),
    _Row("echo", "use /v1/completions"),
)
RESPONSES = (
    *_CONVERSATION,
    _Row("previous_response_id previous_input_messages conversation prompt background", STATELESS),
    _Row("context_management", "set truncation to auto"),
    _Row("image", TEXT_ONLY),
    _Row("enable_response_messages", _LEAVE_OUT),
)
CONFIGURATION_UPDATE = (_Row("text tools", "set it in the request itself"),)
ANTHROPIC = (
    *_CONVERSATION,
    _Row("container mcp_servers", "this server runs only the model"),
    _Row("thread resumption compaction", "this server stores nothing, so send the whole conversation"),
)
MESSAGE = (
    _Row("audio", TEXT_ONLY),
    _Row("function_call", "use tool_calls"),
    _Row("prefix partial", "only the last message can be continued"),
    _Row("tools", "give them beside messages"),
    _Row("task", _LEAVE_OUT),
)
INFILL = (_Row("input_extra", "put its text at the start of input_prefix"),)
OLLAMA = (
    _Row("width height steps", TEXT_ONLY),
    _Row("context", "use /api/chat to carry a conversation on"),
    _Row("template", "fill it in yourself, and set raw"),
    _Row("_debug_render_only", _LEAVE_OUT),
)

_POOLING = (
    _Row("add_special_tokens", "the model was trained with them", (True,)),
    _Row("truncation_side truncation_direction", "a text loses its end", ("right", "Right")),
    _Row("padding", "texts are never padded", ("do_not_pad",)),
    _Row("chat_template chat_template_kwargs instruction", "write it into the text"),
)
EMBEDDING = (
    *_POOLING,
    _Row("messages image_data", "send text as input"),
    _Row("embed_dtype embedding_type output_dtype", "vectors are float32", ("float32", "float")),
    _Row("endianness", "vectors are little-endian", ("native", "little")),
    _Row("late_chunking", "each text is embedded alone"),
)
CLASSIFY = _POOLING
PIPELINE = (
    _Row("aggregation_strategy", "a word has the label of its first token", ("first",)),
    _Row("ignore_labels", "only words outside any entity are left out", (["O"],)),
    _Row("stride", "cut the text yourself"),
    _Row("candidate_labels hypothesis_template", "send each text with its hypothesis, as a pair"),
)
RERANK = (
    *_POOLING,
    _Row("max_tokens_per_query max_chunks_per_doc", "use max_tokens_per_doc or truncate_prompt_tokens"),
    _Row("rank_fields", "put what should be ranked in each document's text", ([], ["text"])),
)


def refuse(fields: Fields, rows: Iterable[_Row]) -> None:
    for row in rows:
        for name in row.names.split():
            fields.forbid(name, row.remedy, row.neutral)
