/** Joins the streams of one Embed call, so that each text has one vector, and all are of one model. */

import { create } from "@bufbuild/protobuf";
import * as pb from "./gen/lastword/v1/inference_pb.js";
import { Job } from "./job.js";

export interface EmbedResult {
  /** One for each text, in order. */
  embeddings: pb.Embedding[];
  done: pb.EmbedDone;
}

export class Vectors extends Job<pb.EmbedRequest, pb.EmbedResponse> {
  declare protected done: pb.EmbedDone | undefined;
  readonly #embeddings: pb.Embedding[] = [];
  /** Names the model that made them. */
  #origin: pb.EmbeddingBatch | pb.EmbedDone | undefined;
  /** From earlier streams. */
  #keptCount = 0;

  constructor(private readonly request: pb.EmbedRequest) {
    super();
  }

  nextRequest(): pb.EmbedRequest {
    const { texts } = this.request;
    this.done = undefined;
    // Vectors of an unknown model are of no use. If only `done` is missing, one text is needed to get it.
    this.#keptCount = this.#origin ? Math.min(this.#embeddings.length, texts.length - 1) : 0;
    this.#embeddings.length = this.#keptCount;
    if (this.#keptCount === 0) this.#origin = undefined;
    if (!this.#origin) return this.request;
    const { model, modelVersion, fingerprint } = this.#origin;
    return { ...this.request, texts: texts.slice(this.#keptCount), model, modelVersion, fingerprint };
  }

  receive({ event }: pb.EmbedResponse): boolean {
    // An older server's batches have no fingerprint.
    if (event.value?.fingerprint) this.#origin = event.value;
    if (event.case === "batch") {
      for (const embedding of event.value.embeddings) {
        embedding.index += this.#keptCount;
        this.#embeddings.push(embedding);
      }
    } else if (event.case === "done") {
      this.done = event.value;
      this.isWhole = event.value.stopReason === pb.StopReason.COMPLETE;
    }
    return false;
  }

  /** The caller has seen no vector yet, so all of them may come from another version. */
  override startOver(): boolean {
    const wasTied = this.#origin !== undefined;
    this.#origin = undefined;
    return wasTied;
  }

  result(): EmbedResult {
    const usage = { ...create(pb.UsageSchema, this.done?.usage) };
    for (const { tokenCount, truncatedTokenCount } of this.#embeddings.slice(0, this.#keptCount)) {
      usage.promptTokenCount += tokenCount;
      usage.truncatedTokenCount += truncatedTokenCount;
    }
    return { embeddings: this.#embeddings, done: { ...create(pb.EmbedDoneSchema, this.done), usage } };
  }
}
