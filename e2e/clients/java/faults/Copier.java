import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;

/** The {@code copy} action, with version 2 of transactions and the {@code consumer} protocol. */
public final class Copier {
  private static final String NAME = "java";
  private static final int ABORT_EVERY = 5;
  private static final int TARGET_PARTITIONS = 3;

  private final Future<?> stop = CompletableFuture.runAsync(Clients::awaitEndOfInput);
  private final Clients clients;
  private final String target;
  private long transactions;

  private Copier(Clients clients, String target) {
    this.clients = clients;
    this.target = target;
  }

  public static void main(String[] args) throws Exception {
    Clients.exitOnAnyFailure();
    var copier = new Copier(new Clients(args[1]), args[4]);
    while (!copier.stop.isDone()) {
      try {
        copier.copy(args[2], args[3]);
      } catch (KafkaException error) {
        System.out.print("restarted " + error + ", from " + error.getCause() + "\n");
      }
    }
  }

  /** One life of the application. The next one's start settles what this one leaves open. */
  private void copy(String topic, String group) throws InterruptedException {
    String timeout = "request.timeout.ms=3000";
    var producer = clients.producer("transactional.id=" + NAME, timeout);
    try (var consumer = clients.consumer("group.id=" + group, "group.protocol=consumer", timeout)) {
      producer.initTransactions();
      consumer.subscribe(List.of(topic));
      while (!stop.isDone()) {
        var records = consumer.poll(Duration.ofMillis(100));
        boolean isCopied = records.isEmpty();
        while (!isCopied) {
          isCopied = transact(producer, consumer, records);
        }
        Thread.sleep(100);
      }
    } finally {
      producer.close(Duration.ZERO);
    }
  }

  private boolean transact(
      Producer<byte[], byte[]> producer,
      Consumer<byte[], byte[]> consumer,
      ConsumerRecords<byte[], byte[]> records) {
    String name = NAME + "-" + ++transactions;
    System.out.print("began " + name + " " + records.count() + "\n");
    producer.beginTransaction();
    for (var record : records) {
      int number = Integer.parseInt(new String(record.value(), UTF_8));
      byte[] value = (record.partition() + " " + number + " " + name).getBytes(UTF_8);
      producer.send(new ProducerRecord<>(target, number % TARGET_PARTITIONS, null, value));
    }
    producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
    producer.flush();
    boolean commits = transactions % ABORT_EVERY != 0;
    if (commits) {
      producer.commitTransaction();
      System.out.print("committed " + name + "\n");
    } else {
      System.out.print("aborted " + name + "\n");
      producer.abortTransaction();
    }
    return commits;
  }
}
