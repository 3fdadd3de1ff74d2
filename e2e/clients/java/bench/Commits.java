import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/**
 * Groups that each commit one offset after another, as fast as they are answered.
 *
 * <p>Arguments: the window's, then TOPIC GROUPS.
 */
public final class Commits {
  private Commits() {}

  public static void main(String[] args) throws Exception {
    var window = Window.of(args);
    var clients = new Clients(args[0]);
    var groups = IntStream.range(0, Integer.parseInt(args[4]));
    window.run(groups.<Runnable>mapToObj(n -> () -> commit(clients, window, args[3], n)).toList());
    System.out.printf("result {\"rate\": %s}%n", window.rate());
  }

  private static void commit(Clients clients, Window window, String topic, int group) {
    var partition = new TopicPartition(topic, 0);
    try (var consumer = clients.consumer("group.id=" + topic + group)) {
      long offset = 0;
      while (!window.isOver()) {
        consumer.commitSync(Map.of(partition, new OffsetAndMetadata(++offset)));
        window.count();
      }
      long stored = consumer.committed(Set.of(partition)).get(partition).offset();
      if (stored != offset) {
        throw new IllegalStateException("committed " + offset + ", but read back " + stored);
      }
    }
  }
}
