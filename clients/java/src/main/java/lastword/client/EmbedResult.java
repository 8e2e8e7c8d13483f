package lastword.client;

import java.util.List;
import lastword.v1.EmbedDone;
import lastword.v1.Embedding;

/**
 * The whole reply to an Embed call.
 *
 * @param embeddings one for each text, in the request's order
 * @param done the usage, the timings and the model's fingerprint
 */
public record EmbedResult(List<Embedding> embeddings, EmbedDone done) {}
