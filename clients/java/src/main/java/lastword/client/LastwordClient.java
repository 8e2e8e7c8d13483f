package lastword.client;

import com.google.protobuf.Message;
import io.grpc.ChannelCredentials;
import io.grpc.ClientInterceptor;
import io.grpc.Context;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import lastword.client.Job.Unary;
import lastword.v1.ClassifyRequest;
import lastword.v1.ClassifyResponse;
import lastword.v1.DetokenizeRequest;
import lastword.v1.DetokenizeResponse;
import lastword.v1.EmbedRequest;
import lastword.v1.GenerateRequest;
import lastword.v1.InferenceServiceGrpc;
import lastword.v1.RerankRequest;
import lastword.v1.RerankResponse;
import lastword.v1.TokenizeRequest;
import lastword.v1.TokenizeResponse;

/**
 * A connection to one or several replicas of a lastword server, safe to share between threads.
 *
 * <p>Calls block, fail with {@link LastwordException}, and obey the deadline and cancellation of
 * the current {@link Context}.
 */
public final class LastwordClient implements AutoCloseable {
  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  private final Call.Settings settings;
  private final Metadata metadata = new Metadata();

  private LastwordClient(Call.Settings settings) {
    this.settings = settings;
  }

  /** Starts to describe a client of these addresses, each {@code host:port} or a gRPC target. */
  public static Builder builder(String... addresses) {
    return builder(List.of(addresses));
  }

  /** Starts to describe a client of these addresses, each {@code host:port} or a gRPC target. */
  public static Builder builder(List<String> addresses) {
    return new Builder(addresses);
  }

  /** Gives a view of this client whose calls also send these headers. Closing one closes both. */
  public LastwordClient withMetadata(Metadata headers) {
    var view = new LastwordClient(settings);
    view.metadata.merge(metadata);
    view.metadata.merge(headers);
    return view;
  }

  /** Streams one answer, resuming it if it breaks. The request goes out at the first read. */
  public GenerateStream generate(GenerateRequest request) {
    return new GenerateStream(new Call<>(new Transcript(request), settings, metadata));
  }

  /** Gives the vector of every text, resuming if a stream breaks, or fails. */
  public EmbedResult embed(EmbedRequest request) {
    var vectors = new Vectors(request);
    run(vectors);
    return vectors.result();
  }

  /** Scores documents against a query. */
  public RerankResponse rerank(RerankRequest request) {
    return run(new Unary<>(InferenceServiceGrpc.getRerankMethod(), request));
  }

  /** Gives each text's labels, or the spans in it that have one. */
  public ClassifyResponse classify(ClassifyRequest request) {
    return run(new Unary<>(InferenceServiceGrpc.getClassifyMethod(), request));
  }

  /** Gives the ids that {@link #generate} would run for a prompt or for messages. */
  public TokenizeResponse tokenize(TokenizeRequest request) {
    return run(new Unary<>(InferenceServiceGrpc.getTokenizeMethod(), request));
  }

  /** Gives the text of token ids. */
  public DetokenizeResponse detokenize(DetokenizeRequest request) {
    return run(new Unary<>(InferenceServiceGrpc.getDetokenizeMethod(), request));
  }

  /** Cancels the calls in flight and closes the connections. */
  @Override
  public void close() {
    settings.balancer().close();
  }

  /** For a job that shows at most one response. */
  private <RequestT extends Message, ResponseT> ResponseT run(Job<RequestT, ResponseT> job) {
    try (var call = new Call<>(job, settings, metadata)) {
      return call.next();
    }
  }

  /** The options of a {@link LastwordClient}. A bad one is an {@link IllegalArgumentException}. */
  public static final class Builder {
    private final List<Address> addresses;
    private ChannelCredentials credentials = InsecureChannelCredentials.create();
    private final List<ClientInterceptor> interceptors = new ArrayList<>();
    private String apiKey;
    private int maxResumes = 3;
    private Duration timeout;

    private Builder(List<String> addresses) {
      require(!addresses.isEmpty(), "give at least one host:port address");
      this.addresses = addresses.stream().map(Address::new).toList();
    }

    /** Sends {@code authorization: Bearer KEY} with every call, with or without TLS. */
    public Builder apiKey(String apiKey) {
      require(apiKey.matches("[!-~]+"), "apiKey must be printable ASCII, with no space or newline");
      this.apiKey = apiKey;
      return this;
    }

    /** Connects with these, usually {@link io.grpc.TlsChannelCredentials}, not in plain text. */
    public Builder credentials(ChannelCredentials credentials) {
      this.credentials = Objects.requireNonNull(credentials, "credentials");
      return this;
    }

    /** Adds gRPC's interceptors, which see each attempt. As in gRPC, the last runs first. */
    public Builder intercept(ClientInterceptor... interceptors) {
      this.interceptors.addAll(List.of(interceptors));
      return this;
    }

    /** How many times one call may be resumed. The default is 3, and 0 turns resuming off. */
    public Builder maxResumes(int maxResumes) {
      require(maxResumes >= 0, "maxResumes must be 0 or more");
      this.maxResumes = maxResumes;
      return this;
    }

    /** How long each call may take, with all its retries and resumes. The default is no limit. */
    public Builder timeout(Duration timeout) {
      require(timeout.compareTo(Duration.ZERO) > 0, "timeout must be positive");
      this.timeout = timeout;
      return this;
    }

    /** Makes the client, which connects at its first call. */
    public LastwordClient build() {
      var balancer = new Balancer(addresses, credentials);
      var client =
          new LastwordClient(
              new Call.Settings(balancer, List.copyOf(interceptors), maxResumes, timeout));
      if (apiKey != null) {
        client.metadata.put(AUTHORIZATION, "Bearer " + apiKey);
      }
      return client;
    }

    private static void require(boolean condition, String message) {
      if (!condition) {
        throw new IllegalArgumentException(message);
      }
    }
  }
}
