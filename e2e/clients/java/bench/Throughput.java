import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongConsumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.server.util.ThroughputThrottler;

/**
 * One producer and one consumer at a set rate, beside a probe of the time from produce to consume.
 *
 * <p>Arguments: the window's, then TOPIC PROBE_TOPIC RECORD_BYTES RATE PRODUCER_SETTING...
 */
public final class Throughput {
  private static final long PROBE_INTERVAL_NANOS = 10_000_000;

  private final Clients clients;
  private final Window window;

  private Throughput(Clients clients, Window window) {
    this.clients = clients;
    this.window = window;
  }

  public static void main(String[] args) throws Exception {
    var window = Window.of(args);
    var run = new Throughput(new Clients(args[0]), window);
    int size = Integer.parseInt(args[5]);
    int rate = Integer.parseInt(args[6]);
    String[] settings = Arrays.copyOfRange(args, 7, args.length);

    var latencies = new ArrayList<Long>();
    var written = new AtomicLong(Long.MAX_VALUE);
    var probed = new AtomicLong(Long.MAX_VALUE);
    LongConsumer timeProbe =
        sent -> {
          if (window.contains(sent)) {
            latencies.add(System.nanoTime() - sent);
          }
        };
    window.run(
        List.of(
            () -> written.set(run.write(args[3], size, rate, settings)),
            () -> run.read(args[3], written, sent -> window.count()),
            () -> probed.set(run.probe(args[4])),
            () -> run.read(args[4], probed, timeProbe)));

    double p99 = Window.percentile(latencies, 99);
    System.out.printf("result {\"rate\": %s, \"millis\": %s}%n", window.rate(), p99);
  }

  /** Writes at the pace of Kafka's own performance tool, and returns the number of records. */
  private long write(String topic, int size, int rate, String[] settings) {
    byte[] filling = new byte[size];
    new Random(0).nextBytes(filling);
    try (var producer = clients.producer(settings)) {
      producer.partitionsFor(topic);
      var pace = new ThroughputThrottler(rate, System.currentTimeMillis());
      long count = 0;
      while (!window.isOver()) {
        producer.send(stamped(topic, filling.clone()), (at, error) -> Clients.exitOn(error));
        if (pace.shouldThrottle(count++, System.currentTimeMillis())) {
          pace.throttle();
        }
      }
      return count;
    }
  }

  private long probe(String topic) {
    try (var producer = clients.producer("linger.ms=0")) {
      long count = 0;
      for (long next = System.nanoTime(); !window.isOver(); count++) {
        producer.send(stamped(topic, new byte[100]), (at, error) -> Clients.exitOn(error));
        next += PROBE_INTERVAL_NANOS;
        LockSupport.parkNanos(next - System.nanoTime());
      }
      return count;
    }
  }

  /** Reads until all that was written has arrived, once and in order. */
  private void read(String topic, AtomicLong total, LongConsumer onRecord) {
    Map<Integer, Long> latest = new HashMap<>();
    try (var consumer = clients.readerOf(topic)) {
      for (long seen = 0; seen < total.get(); ) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          long sent = ByteBuffer.wrap(record.value()).getLong();
          Long before = latest.put(record.partition(), sent);
          if (before != null && before - sent >= 0) {
            throw new IllegalStateException("doubled or out of order: " + record);
          }
          onRecord.accept(sent);
          seen++;
        }
      }
    }
  }

  private static ProducerRecord<byte[], byte[]> stamped(String topic, byte[] value) {
    return new ProducerRecord<>(topic, ByteBuffer.wrap(value).putLong(System.nanoTime()).array());
  }
}
