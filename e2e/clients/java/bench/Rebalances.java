import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;

/**
 * A group that its last member keeps joining and leaving. It prints the milliseconds from each
 * join until every member has its new assignment.
 *
 * <p>Arguments: BOOTSTRAP TOPIC MEMBERS MILLISECONDS. The topic has a partition for each member.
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
    var group = new Rebalances(new Clients(args[0]), args[1], Integer.parseInt(args[2]));
    var stayers = new ArrayList<Runnable>();
    for (int n = 1; n < group.size; n++) {
      stayers.add(group.join());
    }
    group.awaitAssigned(group.size - 1);

    long end = System.nanoTime() + Duration.ofMillis(Long.parseLong(args[3])).toNanos();
    do {
      group.comeAndGo();
    } while (System.nanoTime() - end < 0);
    stayers.forEach(Runnable::run);
  }

  private void comeAndGo() {
    long started = System.nanoTime();
    Runnable leave = join();
    awaitAssigned(size);
    System.out.println((System.nanoTime() - started) / 1e6);
    leave.run();
    awaitAssigned(size - 1);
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
