import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * A Flink job that copies a topic exactly once. It never restarts by itself.
 *
 * <p>Arguments: BOOTSTRAP SOURCE TARGET CHECKPOINT_DIR [CHECKPOINT_TO_RESUME].
 */
public final class Copy {
  private Copy() {}

  public static void main(String[] args) throws Exception {
    var config = new Configuration();
    config.setString("execution.checkpointing.interval", "1s");
    config.setString("execution.checkpointing.dir", "file://" + args[3]);
    config.setString("restart-strategy.type", "none");
    config.setString("parallelism.default", "2");
    for (String server : new String[] {"rest.bind-address", "jobmanager.bind-host"}) {
      config.setString(server, "127.0.0.1");
    }
    if (args.length > 4) {
      config.setString("execution.state-recovery.path", "file://" + args[4]);
    }

    var source =
        KafkaSource.<String>builder()
            .setBootstrapServers(args[0])
            .setTopics(args[1])
            .setGroupId("flink")
            .setValueOnlyDeserializer(new SimpleStringSchema())
            .build();
    var serializer =
        KafkaRecordSerializationSchema.<String>builder()
            .setTopic(args[2])
            .setValueSerializationSchema(new SimpleStringSchema())
            .build();
    var sink =
        KafkaSink.<String>builder()
            .setBootstrapServers(args[0])
            .setRecordSerializer(serializer)
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix("flink")
            // Flink's default of an hour is over the brokers' limit, here as in Kafka.
            .setProperty("transaction.timeout.ms", "600000")
            .build();

    var job = StreamExecutionEnvironment.getExecutionEnvironment(config);
    job.fromSource(source, WatermarkStrategy.noWatermarks(), "source").sinkTo(sink);
    job.execute();
  }
}
