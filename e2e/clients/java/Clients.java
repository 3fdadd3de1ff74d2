import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.Utils;

/**
 * Makes producers and consumers of one cluster. Settings are given as {@code name=value}, over
 * those of the file that the system property {@code client.properties} names.
 */
record Clients(String bootstrap) {
  KafkaProducer<byte[], byte[]> producer(String... settings) {
    return new KafkaProducer<>(
        config(settings), new ByteArraySerializer(), new ByteArraySerializer());
  }

  /** A consumer that starts at the beginning and commits only when told. */
  KafkaConsumer<byte[], byte[]> consumer(String... settings) {
    var config = config(settings);
    config.putIfAbsent("auto.offset.reset", "earliest");
    config.putIfAbsent("enable.auto.commit", "false");
    return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  /** A consumer in no group, which is assigned all of a topic. */
  KafkaConsumer<byte[], byte[]> readerOf(String topic, String... settings) {
    var consumer = consumer(settings);
    var partitions = consumer.partitionsFor(topic).stream();
    consumer.assign(partitions.map(each -> new TopicPartition(topic, each.partition())).toList());
    return consumer;
  }

  Map<String, Object> config(String... settings) {
    Map<String, Object> config = new HashMap<>(Map.of("bootstrap.servers", bootstrap));
    String file = System.getProperty("client.properties");
    if (file != null) {
      try {
        Utils.loadProps(file).forEach((name, value) -> config.put(name.toString(), value));
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
    for (String setting : settings) {
      String[] parts = setting.split("=", 2);
      config.put(parts[0], parts[1]);
    }
    return config;
  }

  static void exitOnAnyFailure() {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> exitOn(error));
  }

  /** For callbacks too, whose exceptions the client would only log. */
  static void exitOn(Throwable error) {
    if (error != null) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  static void awaitEndOfInput() {
    try {
      System.in.readAllBytes();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
