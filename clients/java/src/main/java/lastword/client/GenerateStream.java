package lastword.client;

import java.util.Iterator;
import java.util.NoSuchElementException;
import lastword.v1.GenerateRequest;
import lastword.v1.GenerateResponse;

/**
 * One answer: one {@code started}, its deltas and one {@code done}, however many replicas it takes.
 * If the answer cannot be finished, reading throws a {@link LastwordException} with what there is.
 *
 * <p>Open it in a try-with-resources statement, so that leaving early cancels the call. One thread
 * may read it, once. Any thread may close it.
 */
public final class GenerateStream
    implements Iterable<GenerateResponse>, Iterator<GenerateResponse>, AutoCloseable {
  private final Call<GenerateRequest, GenerateResponse> call;
  private GenerateResponse pending;
  private LastwordException failure;

  GenerateStream(Call<GenerateRequest, GenerateResponse> call) {
    this.call = call;
  }

  /** Gives this same stream, for a for-each loop. */
  @Override
  public Iterator<GenerateResponse> iterator() {
    return this;
  }

  /** Waits for the next response. It is false only after {@code done}. */
  @Override
  public boolean hasNext() {
    if (pending == null && failure == null) {
      try {
        pending = call.next();
      } catch (LastwordException thrown) {
        failure = thrown;
      }
    }
    if (failure != null) {
      throw failure;
    }
    return pending != null;
  }

  @Override
  public GenerateResponse next() {
    if (!hasNext()) {
      throw new NoSuchElementException("the answer is done");
    }
    GenerateResponse response = pending;
    pending = null;
    return response;
  }

  /** Cancels the call if it still runs, so that the server stops work on it. */
  @Override
  public void close() {
    call.close();
  }
}
