package lastword.client;

import java.util.ArrayList;
import java.util.List;
import lastword.v1.EmbedDone;
import lastword.v1.EmbedRequest;
import lastword.v1.EmbedResponse;
import lastword.v1.Embedding;
import lastword.v1.InferenceServiceGrpc;

/** The vectors of one Embed call, across the streams that carry them. */
final class Vectors extends Job<EmbedRequest, EmbedResponse> {
  private record Origin(String model, long version, String fingerprint) {}

  private final EmbedRequest request;
  private final List<Embedding> embeddings = new ArrayList<>();
  private Origin origin;
  private int keptCount; // From earlier streams.
  private EmbedDone done;

  Vectors(EmbedRequest request) {
    super(InferenceServiceGrpc.getEmbedMethod());
    this.request = request;
  }

  @Override
  EmbedRequest nextRequest() {
    int count = request.getTextsCount();
    // Vectors of an unknown model are of no use. If only `done` is missing, it takes one text.
    keptCount = origin == null ? 0 : Math.min(embeddings.size(), count - 1);
    embeddings.subList(keptCount, embeddings.size()).clear();
    if (keptCount == 0) {
      origin = null;
      return request;
    }
    return request.toBuilder()
        .clearTexts()
        .addAllTexts(request.getTextsList().subList(keptCount, count))
        .setModel(origin.model())
        .setModelVersion(origin.version())
        .setFingerprint(origin.fingerprint())
        .build();
  }

  @Override
  boolean receive(EmbedResponse response) {
    if (response.hasDone()) {
      done = response.getDone();
      note(new Origin(done.getModel(), done.getModelVersion(), done.getFingerprint()));
      end(done.getStopReason(), done.getError());
    }
    var batch = response.getBatch();
    note(new Origin(batch.getModel(), batch.getModelVersion(), batch.getFingerprint()));
    for (Embedding each : batch.getEmbeddingsList()) {
      embeddings.add(each.toBuilder().setIndex(keptCount + each.getIndex()).build());
    }
    return false;
  }

  /** The caller has seen no vector yet, so all of them may come from another version. */
  @Override
  boolean startOver() {
    boolean wasTied = origin != null;
    origin = null;
    return wasTied;
  }

  EmbedResult result() {
    var whole = done.toBuilder();
    var usage = whole.getUsageBuilder();
    for (Embedding kept : embeddings.subList(0, keptCount)) {
      usage.setPromptTokenCount(usage.getPromptTokenCount() + kept.getTokenCount());
      usage.setTruncatedTokenCount(usage.getTruncatedTokenCount() + kept.getTruncatedTokenCount());
    }
    return new EmbedResult(List.copyOf(embeddings), whole.build());
  }

  private void note(Origin named) {
    if (!named.fingerprint().isEmpty()) { // An older server's batches have none.
      origin = named;
    }
  }
}
