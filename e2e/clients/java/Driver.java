import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** Drives Apache Kafka's Java client, as the README of the clients folder describes. */
public final class Driver {
  private static final Duration POLL = Duration.ofMillis(100);

  private final Clients clients;
  private final String topic;

  private Driver(Clients clients, String topic) {
    this.clients = clients;
    this.topic = topic;
  }

  public static void main(String[] args) throws Exception {
    Clients.exitOnAnyFailure();
    var driver = new Driver(new Clients(args[1]), args[2]);
    switch (args[0]) {
      case "produce" -> {
        for (String writer : Arrays.copyOfRange(args, 4, args.length)) {
          driver.produce(Integer.parseInt(args[3]), writer);
        }
      }
      case "consume" -> driver.consume(Integer.parseInt(args[3]), args[4], args[5]);
      case "transact" -> driver.transact(Integer.parseInt(args[3]), args[4], args[5]);
      case "load" -> driver.load();
      default -> throw new IllegalArgumentException("no action is named " + args[0]);
    }
  }

  private void produce(int count, String writer) throws Exception {
    String[] parts = writer.split(":");
    try (var producer = clients.producer("acks=" + parts[0], "compression.type=" + parts[1])) {
      var sent = new ArrayList<Future<?>>();
      for (int n = 0; n < count; n++) {
        var record = new ProducerRecord<>(topic, bytes(writer), bytes("%0100d".formatted(n)));
        record.headers().add("n", bytes(n));
        sent.add(producer.send(record));
      }
      for (var send : sent) {
        send.get();
      }
    }
  }

  private void consume(int count, String group, String protocol) {
    try (var consumer = member(group, protocol)) {
      for (var record : read(consumer, count)) {
        byte[] header = record.headers().lastHeader("n").value();
        print(text(record.key()), text(record.value()), text(header));
      }
      consumer.commitSync();
    }
  }

  private void transact(int count, String group, String target) {
    try (var consumer = member(group, "classic");
        var producer = clients.producer("transactional.id=" + group)) {
      var records = read(consumer, count);
      producer.initTransactions();
      for (boolean commit : List.of(false, true)) {
        producer.beginTransaction();
        Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
        for (var record : records) {
          producer.send(
              new ProducerRecord<>(target, null, record.key(), record.value(), record.headers()));
          var next = new OffsetAndMetadata(record.offset() + 1);
          offsets.put(new TopicPartition(topic, record.partition()), next);
        }
        producer.flush();
        if (commit) {
          producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
          producer.commitTransaction();
        } else {
          producer.abortTransaction();
        }
      }
    }
  }

  private void load() throws Exception {
    var total = new AtomicLong(Long.MAX_VALUE);
    var reader = new Thread(() -> readBack(total));
    reader.start();
    var stop = CompletableFuture.runAsync(Clients::awaitEndOfInput);
    long next = 0;
    try (var producer = clients.producer()) {
      for (; !stop.isDone(); next++) {
        long number = next;
        long sent = System.nanoTime();
        producer.send(
            new ProducerRecord<>(topic, bytes(number), bytes(number)),
            (at, error) -> {
              Clients.exitOn(error);
              long waitMs = (System.nanoTime() - sent) / 1_000_000;
              print("acked", at.partition(), at.offset(), number, waitMs);
            });
        Thread.sleep(1);
      }
    }
    total.set(next);
    reader.join();
  }

  private void readBack(AtomicLong total) {
    try (var consumer = clients.readerOf(topic)) {
      for (long seen = 0; seen < total.get(); ) {
        for (var record : consumer.poll(POLL)) {
          print("read", record.partition(), record.offset(), text(record.value()));
          seen++;
        }
      }
    }
  }

  private Consumer<byte[], byte[]> member(String group, String protocol) {
    return clients.consumer(
        "group.id=" + group, "group.protocol=" + protocol, "isolation.level=read_committed");
  }

  private List<ConsumerRecord<byte[], byte[]>> read(Consumer<byte[], byte[]> consumer, int count) {
    consumer.subscribe(List.of(topic));
    var records = new ArrayList<ConsumerRecord<byte[], byte[]>>();
    while (records.size() < count) {
      consumer.poll(POLL).forEach(records::add);
    }
    return records;
  }

  /** One write a line, so that the client's own log cannot land in the middle of it. */
  private static void print(Object... words) {
    System.out.print(String.join(" ", Arrays.stream(words).map(String::valueOf).toList()) + "\n");
  }

  private static byte[] bytes(Object value) {
    return value.toString().getBytes(UTF_8);
  }

  private static String text(byte[] bytes) {
    return new String(bytes, UTF_8);
  }
}
