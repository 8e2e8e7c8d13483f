package lastword.client;

import static lastword.v1.StopReason.STOP_REASON_EOS;
import static lastword.v1.StopReason.STOP_REASON_ERROR;
import static lastword.v1.StopReason.STOP_REASON_SHUTDOWN;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.util.Durations;
import io.grpc.Status;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import lastword.client.ScriptedServer.Script;
import lastword.v1.Delta;
import lastword.v1.Done;
import lastword.v1.GenerateRequest;
import lastword.v1.GenerateResponse;
import lastword.v1.Resume;
import lastword.v1.Started;
import lastword.v1.StopReason;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(60)
final class LastwordClientTest {
  private static final long SEED = Long.parseUnsignedLong("18446744073709551615");
  private static final GenerateRequest REQUEST =
      GenerateRequest.newBuilder().setPrompt("a").build();
  private static final GenerateResponse STARTED =
      GenerateResponse.newBuilder()
          .setStarted(
              Started.newBuilder()
                  .setModel("m")
                  .setModelVersion(7)
                  .setSeed(SEED)
                  .setFingerprint("f"))
          .build();
  private static final GenerateResponse FIRST = delta("é😀", 1, 2);
  private static final GenerateResponse SECOND = delta("!", 3);
  private static final GenerateResponse DONE = done(STOP_REASON_EOS);
  private static final List<GenerateResponse> WHOLE = List.of(STARTED, FIRST, SECOND, DONE);
  private static final Script BREAK = new Script(Status.UNAVAILABLE, STARTED, FIRST);
  private static final Script REST = new Script(Status.OK, STARTED, SECOND, DONE);

  private ScriptedServer server;
  private LastwordClient client;

  @AfterEach
  void stop() {
    if (server != null) {
      client.close();
      server.close();
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"OK", "UNAVAILABLE", "INTERNAL", "CANCELLED"})
  void aBreakWithAnyStatusIsResumed(Status.Code code) throws IOException {
    serve(new Script(code.toStatus(), STARTED, FIRST), REST);
    assertEquals(WHOLE, read(REQUEST));
  }

  @Test
  void shutdownIsResumedAndNotShown() throws IOException {
    serve(new Script(Status.UNAVAILABLE, STARTED, FIRST, done(STOP_REASON_SHUTDOWN)), REST);
    assertEquals(WHOLE, read(REQUEST));
  }

  @Test
  void aResumePinsTheModelAndAddsToTheCallersOwn() throws IOException {
    serve(BREAK, REST);
    read(
        REQUEST.toBuilder()
            .setResume(Resume.newBuilder().addTokenIds(9).setTextByteCount(10))
            .setTimeLimit(Durations.fromMillis(2))
            .build());
    var expected = REQUEST.toBuilder().setModel("m").setModelVersion(7);
    expected.setTimeLimit(Durations.fromMillis(1)).getSamplingBuilder().setSeed(SEED);
    expected
        .getResumeBuilder()
        .addAllTokenIds(List.of(9, 1, 2))
        .setTextByteCount(16)
        .setFingerprint("f");
    assertEquals(expected.build(), server.requests.get(1));
  }

  @Test
  void resumesAreBounded() throws IOException {
    serve(BREAK, BREAK, BREAK, new Script(Status.INTERNAL, STARTED), REST);
    assertFails(Status.Code.INTERNAL, "é😀é😀é😀", 4);
  }

  @Test
  void aRefusedResumeKeepsThePartialAnswer() throws IOException {
    serve(BREAK, new Script(Status.FAILED_PRECONDITION), REST);
    assertFails(Status.Code.FAILED_PRECONDITION, "é😀", 2);
  }

  @Test
  void anErrorIsResumedAndNotShown() throws IOException {
    serve(new Script(Status.INTERNAL, STARTED, FIRST, done(STOP_REASON_ERROR)), REST);
    assertEquals(WHOLE, read(REQUEST));
  }

  @Test
  void aBadStatusAfterDoneIsIgnored() throws IOException {
    serve(new Script(Status.INTERNAL, STARTED, FIRST, SECOND, DONE));
    assertEquals(WHOLE, read(REQUEST));
  }

  @Test
  void aLargeRequestIsRetriedToo() throws IOException {
    serve(new Script(Status.RESOURCE_EXHAUSTED), REST);
    var request = REQUEST.toBuilder().setPrompt("a".repeat(2 << 20)).build();
    assertEquals(List.of(STARTED, SECOND, DONE), read(request));
  }

  @Test
  void closingAStreamCancelsItsCallForGood() throws IOException, InterruptedException {
    serve(new Script(null, STARTED), REST);
    GenerateStream answer = client.generate(REQUEST);
    answer.next();
    answer.close();
    server.cancelled.await();
    assertEquals(Status.Code.CANCELLED, assertThrows(LastwordException.class, answer::next).code());
    assertEquals(1, server.requests.size());
  }

  @Test
  void anInterruptCancelsTheCallAndStaysSet() throws IOException {
    serve(new Script(null, STARTED), REST);
    try (GenerateStream answer = client.generate(REQUEST)) {
      answer.next();
      Thread.currentThread().interrupt();
      assertEquals(
          Status.Code.CANCELLED, assertThrows(LastwordException.class, answer::next).code());
      assertTrue(Thread.interrupted());
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "localhost", "localhost:0", "localhost:70000", "http://localhost:80"})
  void aBadAddressIsNamed(String address) {
    var error = assertThrows(IllegalArgumentException.class, () -> LastwordClient.builder(address));
    assertTrue(error.getMessage().startsWith('"' + address + "\" is not an address"));
  }

  @Test
  void aTargetWithNoResolverIsAnErrorAtOnce() {
    var builder = LastwordClient.builder("xds:///lastword");
    assertTrue(assertThrows(RuntimeException.class, builder::build).getMessage().contains("xds"));
  }

  @Test
  void aListMayHoldNamesAndIpv6() throws IOException {
    server = new ScriptedServer(REST);
    String port = server.address().split(":")[1];
    client = LastwordClient.builder("[::ffff:127.0.0.1]:" + port, "localhost:" + port).build();
    assertEquals(List.of(STARTED, SECOND, DONE), read(REQUEST));
  }

  private void serve(Script... scripts) throws IOException {
    server = new ScriptedServer(scripts);
    client = LastwordClient.builder(server.address()).build();
  }

  private List<GenerateResponse> read(GenerateRequest request) {
    var responses = new ArrayList<GenerateResponse>();
    try (GenerateStream answer = client.generate(request)) {
      answer.forEach(responses::add);
    }
    return responses;
  }

  private void assertFails(Status.Code code, String partialText, int callCount) {
    var error = assertThrows(LastwordException.class, () -> read(REQUEST));
    assertEquals(code, error.code());
    assertEquals(partialText, error.partialText());
    assertEquals(callCount, server.requests.size());
  }

  private static GenerateResponse delta(String text, Integer... ids) {
    var delta = Delta.newBuilder().setText(text).addAllTokenIds(List.of(ids));
    return GenerateResponse.newBuilder().setDelta(delta).build();
  }

  private static GenerateResponse done(StopReason reason) {
    return GenerateResponse.newBuilder().setDone(Done.newBuilder().setStopReason(reason)).build();
  }
}
