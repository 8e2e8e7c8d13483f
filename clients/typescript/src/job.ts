import { LastwordError } from "./error.js";
import { type Done, type EmbedDone, StopReason } from "./gen/lastword/v1/inference_pb.js";

/** What a call is to get done, over however many attempts. A job does no I/O. */
export abstract class Job<Request, Response> {
  isWhole = false;
  /** That of the present stream. */
  protected done: Done | EmbedDone | undefined;

  /** Asks for all that is still missing. */
  abstract nextRequest(): Request;

  /** Records a response, and says whether the caller should see it. */
  abstract receive(response: Response): boolean;

  /** Forgets what ties it to one version of the model, if it can. Says whether it did. */
  startOver(): boolean {
    return false;
  }

  /** For a stream whose status is OK although it was cut, as by a proxy. */
  errorDespiteOk(): LastwordError {
    return this.done?.stopReason === StopReason.ERROR
      ? new LastwordError("INTERNAL", this.done.error)
      : new LastwordError("UNAVAILABLE", "the stream ended before the reply was whole");
  }

  withProgress(error: LastwordError): LastwordError {
    return error;
  }
}

export class Unary<Request, Response> extends Job<Request, Response> {
  constructor(private readonly request: Request) {
    super();
  }

  nextRequest(): Request {
    return this.request;
  }

  receive(): boolean {
    this.isWhole = true;
    return true;
  }
}
