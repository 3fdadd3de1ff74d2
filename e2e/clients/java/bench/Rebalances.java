import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;

/**
 * A group that its last member keeps joining and leaving. It reports the median time from the
 * join until every member has its new assignment.
 *
 * <p>Arguments: the window's, then TOPIC MEMBERS. The topic has a partition for each member.
 */
public final class Rebalances {
  private final Clients clients;
  private final String topic;
  private final int size;

  // The newest generation, and how many members and partitions have been seen assigned in it.
  private int generation;
  private int members;
  private int partitions;

  private Rebalances(Clients clients, String topic, int size) {
    this.clients = clients;
    this.topic = topic;
    this.size = size;
  }

  public static void main(String[] args) throws Exception {
    Clients.exitOnAnyFailure();
    var group = new Rebalances(new Clients(args[0]), args[3], Integer.parseInt(args[4]));
    var stayers = new ArrayList<Runnable>();
    for (int n = 1; n < group.size; n++) {
      stayers.add(group.join());
    }
    group.awaitAssigned(group.size - 1);

    var window = Window.of(args);
    var times = new ArrayList<Long>();
    window.run(List.of(() -> group.comeAndGo(window, times)));
    stayers.forEach(Runnable::run);
    double median = Window.percentile(times, 50);
    System.out.printf("result {\"rate\": %s, \"millis\": %s}%n", window.rate(), median);
  }

  private void comeAndGo(Window window, List<Long> times) {
    while (!window.isOver()) {
      long started = System.nanoTime();
      Runnable leave = join();
      awaitAssigned(size);
      if (window.contains(started)) {
        times.add(System.nanoTime() - started);
      }
      window.count();
      leave.run();
      awaitAssigned(size - 1);
    }
  }

  /** Starts a member, and returns what makes it leave. */
  private Runnable join() {
    // Members learn of a rebalance by heartbeat, whose default interval would hide all else.
    var consumer = clients.consumer("group.id=" + topic, "heartbeat.interval.ms=100");
    var listener =
        new ConsumerRebalanceListener() {
          @Override
          public void onPartitionsAssigned(Collection<TopicPartition> assigned) {
            consumer.pause(assigned);
            assigned.forEach(partition -> consumer.seek(partition, 0));
            assigned(consumer.groupMetadata().generationId(), assigned.size());
          }

          @Override
          public void onPartitionsRevoked(Collection<TopicPartition> revoked) {}
        };
    Runnable member =
        () -> {
          try (consumer) {
            consumer.subscribe(List.of(topic), listener);
            while (true) {
              consumer.poll(Duration.ofSeconds(1));
            }
          } catch (WakeupException leaving) {
            // Closing the consumer has left the group.
          }
        };
    new Thread(member).start();
    return consumer::wakeup;
  }

  private synchronized void assigned(int inGeneration, int count) {
    if (inGeneration > generation) {
      generation = inGeneration;
      members = 0;
      partitions = 0;
    }
    if (inGeneration == generation) {
      members++;
      partitions += count;
      notifyAll();
    }
  }

  private synchronized void awaitAssigned(int wanted) {
    try {
      while (members != wanted || partitions != size) {
        wait();
      }
    } catch (InterruptedException error) {
      throw new IllegalStateException(error);
    }
  }
}
