package lastword.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import com.google.protobuf.Message;
import com.google.protobuf.util.JsonFormat;
import io.grpc.ChannelCredentials;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.security.Security;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import lastword.v1.ClassifyRequest;
import lastword.v1.EmbedRequest;
import lastword.v1.Embedding;
import lastword.v1.GenerateRequest;
import lastword.v1.RerankRequest;
import lastword.v1.ToolCall;

/** Runs the scenarios of tests/interop/test_clients.py, one for each line of JSON that it reads. */
final class ScenarioDriver {
  private static final Gson GSON =
      new GsonBuilder()
          .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
          .create();

  record Tls(String ca, String cert, String key) {}

  record Scenario(
      List<String> addresses,
      String apiKey,
      Tls tls,
      Integer maxResumes,
      Double timeoutSeconds,
      Map<String, String> metadata,
      boolean intercept,
      boolean keepClient,
      Integer repeat,
      Integer callers,
      Integer leaveAfter,
      JsonElement generate,
      JsonElement collect,
      JsonElement embed,
      JsonElement classify,
      JsonElement rerank) {}

  record Failure(String code, String message, String reason, String text, List<Integer> tokenIds) {}

  public static void main(String[] args) throws Exception {
    // As the README advises.
    Security.setProperty("networkaddress.cache.ttl", "1");
    Security.setProperty("networkaddress.cache.negative.ttl", "1");
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    var threads = Executors.newCachedThreadPool();
    LastwordClient kept = null;
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Scenario scenario = GSON.fromJson(line, Scenario.class);
      LastwordClient client = kept == null ? connect(scenario) : kept;
      Callable<Void> caller = () -> repeat(client, scenario);
      int count = Objects.requireNonNullElse(scenario.callers(), 1);
      for (var outcome : threads.invokeAll(Collections.nCopies(count, caller))) {
        outcome.get();
      }
      kept = scenario.keepClient() ? client : null;
      if (kept == null) {
        client.close();
      }
      print(Map.of("end", true));
    }
    threads.shutdown();
  }

  private static Void repeat(LastwordClient client, Scenario scenario) throws IOException {
    var metadata = headers(Objects.requireNonNullElse(scenario.metadata(), Map.of()));
    for (int i = 0; i < Objects.requireNonNullElse(scenario.repeat(), 1); i++) {
      run(client.withMetadata(metadata), scenario);
    }
    return null;
  }

  private static Metadata headers(Map<String, String> pairs) {
    var headers = new Metadata();
    pairs.forEach(
        (key, value) -> headers.put(Metadata.Key.of(key, Metadata.ASCII_STRING_MARSHALLER), value));
    return headers;
  }

  private static LastwordClient connect(Scenario scenario) throws IOException {
    var builder = LastwordClient.builder(scenario.addresses());
    if (scenario.apiKey() != null) {
      builder.apiKey(scenario.apiKey());
    }
    if (scenario.tls() != null) {
      builder.credentials(credentials(scenario.tls()));
    }
    if (scenario.maxResumes() != null) {
      builder.maxResumes(scenario.maxResumes());
    }
    if (scenario.timeoutSeconds() != null) {
      builder.timeout(Duration.ofNanos(Math.round(scenario.timeoutSeconds() * 1e9)));
    }
    if (scenario.intercept()) {
      builder.intercept(
          MetadataUtils.newAttachHeadersInterceptor(headers(Map.of("x-intercepted", "yes"))));
    }
    return builder.build();
  }

  private static ChannelCredentials credentials(Tls tls) throws IOException {
    var builder = TlsChannelCredentials.newBuilder().trustManager(new File(tls.ca()));
    if (tls.cert() != null) {
      builder.keyManager(new File(tls.cert()), new File(tls.key()));
    }
    return builder.build();
  }

  private static void run(LastwordClient client, Scenario scenario) throws IOException {
    try {
      if (scenario.generate() != null) {
        generate(client, scenario);
      } else if (scenario.collect() != null) {
        collect(client, scenario);
      } else if (scenario.embed() != null) {
        embed(client, scenario);
      } else if (scenario.classify() != null) {
        var request = parse(scenario.classify(), ClassifyRequest.newBuilder()).build();
        print(json(client.classify(request)));
      } else {
        print(json(client.rerank(parse(scenario.rerank(), RerankRequest.newBuilder()).build())));
      }
    } catch (LastwordException e) {
      var failure =
          new Failure(
              e.code().name(), e.getMessage(), e.reason(), e.partialText(), e.partialTokenIds());
      print(Map.of("error", failure));
    } catch (IllegalArgumentException e) {
      print(Map.of("misuse", e.getMessage()));
    }
  }

  private static void generate(LastwordClient client, Scenario scenario) throws IOException {
    var request = parse(scenario.generate(), GenerateRequest.newBuilder()).build();
    int wanted = Objects.requireNonNullElse(scenario.leaveAfter(), Integer.MAX_VALUE);
    try (GenerateStream answer = client.generate(request)) {
      for (int seen = 0; seen < wanted && answer.hasNext(); seen++) {
        print(json(answer.next()));
      }
    }
  }

  private static void collect(LastwordClient client, Scenario scenario) throws IOException {
    var request = parse(scenario.collect(), GenerateRequest.newBuilder()).build();
    Reply reply = Reply.collect(client.generate(request));
    var calls = new JsonArray();
    for (ToolCall call : reply.toolCalls()) {
      calls.add(json(call));
    }
    var scores = new JsonArray();
    for (var score : reply.promptLogprobs()) {
      scores.add(json(score));
    }
    print(
        Map.of(
            "done", json(reply.done()),
            "prose", reply.prose(),
            "reasoning", reply.reasoning(),
            "prompt_logprobs", scores,
            "tool_calls", calls,
            "message", json(reply.message())));
  }

  private static void embed(LastwordClient client, Scenario scenario) throws IOException {
    EmbedResult result = client.embed(parse(scenario.embed(), EmbedRequest.newBuilder()).build());
    var embeddings = new JsonArray();
    for (Embedding embedding : result.embeddings()) {
      embeddings.add(json(embedding));
    }
    print(Map.of("embeddings", embeddings, "done", json(result.done())));
  }

  private static <B extends Message.Builder> B parse(JsonElement json, B builder)
      throws IOException {
    JsonFormat.parser().merge(json.toString(), builder);
    return builder;
  }

  private static JsonElement json(Message message) throws IOException {
    return JsonParser.parseString(JsonFormat.printer().print(message));
  }

  private static void print(Object value) {
    System.out.writeBytes((GSON.toJson(value) + "\n").getBytes(UTF_8));
    System.out.flush();
  }
}
