import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/**
 * Counts numbers by their last digit, exactly once, and writes out every step of each count.
 *
 * <p>Arguments: BOOTSTRAP SOURCE TARGET STATE_DIR.
 */
public final class Counts {
  private Counts() {}

  public static void main(String[] args) throws InterruptedException {
    var text = Serdes.String();
    var topology = new StreamsBuilder();
    topology.stream(args[1], Consumed.with(text, text))
        .groupBy((key, number) -> number.substring(number.length() - 1), Grouped.with(text, text))
        .count()
        .toStream()
        .mapValues(count -> count.toString())
        .to(args[2], Produced.with(text, text));

    var config = new Properties();
    config.putAll(
        new Clients(args[0])
            .config(
                "application.id=counts",
                "processing.guarantee=exactly_once_v2",
                "state.dir=" + args[3],
                "statestore.cache.max.bytes=0",
                "session.timeout.ms=6000",
                "heartbeat.interval.ms=1000"));
    try (var streams = new KafkaStreams(topology.build(), config)) {
      streams.setUncaughtExceptionHandler(
          error -> {
            Clients.exitOn(error);
            return StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
          });
      streams.start();
      Thread.currentThread().join();
    }
  }
}
