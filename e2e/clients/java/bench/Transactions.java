import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Producers that each commit one transaction after another, of one record to every partition.
 *
 * <p>Arguments: the window's, then TOPIC PRODUCERS.
 */
public final class Transactions {
  private final Clients clients;
  private final Window window;
  private final String topic;
  private final AtomicLong written = new AtomicLong();

  private Transactions(Clients clients, Window window, String topic) {
    this.clients = clients;
    this.window = window;
    this.topic = topic;
  }

  public static void main(String[] args) throws Exception {
    var window = Window.of(args);
    var run = new Transactions(new Clients(args[0]), window, args[3]);
    var producers = IntStream.range(0, Integer.parseInt(args[4]));
    window.run(producers.<Runnable>mapToObj(n -> () -> run.write(n)).toList());
    run.readAll();
    System.out.printf("result {\"rate\": %s}%n", window.rate());
  }

  private void write(int id) {
    try (var producer = clients.producer("transactional.id=" + topic + id, "linger.ms=0")) {
      int partitions = producer.partitionsFor(topic).size();
      producer.initTransactions();
      while (!window.isOver()) {
        producer.beginTransaction();
        for (int partition = 0; partition < partitions; partition++) {
          producer.send(new ProducerRecord<>(topic, partition, null, new byte[100]));
        }
        producer.commitTransaction();
        written.addAndGet(partitions);
        window.count();
      }
    }
  }

  private void readAll() {
    try (var consumer = clients.readerOf(topic, "isolation.level=read_committed")) {
      for (long seen = 0; seen < written.get(); ) {
        seen += consumer.poll(Duration.ofMillis(100)).count();
      }
    }
  }
}
