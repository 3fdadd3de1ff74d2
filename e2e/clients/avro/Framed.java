import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Writes Avro records in a schema registry's framing with every codec, and checks that the same
 * bytes come back. It prints how many did.
 *
 * <p>Arguments: BOOTSTRAP TOPIC. The topic has one partition.
 */
public final class Framed {
  private static final Schema ORDER =
      SchemaBuilder.record("Order").fields().requiredLong("id").requiredBytes("body").endRecord();

  private Framed() {}

  public static void main(String[] args) throws Exception {
    var clients = new Clients(args[0]);
    var random = new Random(0);
    var sent = new ArrayList<byte[]>();
    for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
      try (var producer = clients.producer("compression.type=" + codec)) {
        for (int n = 0; n < 200; n++) {
          byte[] value = order(random);
          sent.add(value);
          producer.send(new ProducerRecord<>(args[1], value), (at, error) -> Clients.exitOn(error));
        }
      }
    }
    int seen = 0;
    try (var consumer = clients.readerOf(args[1])) {
      while (seen < sent.size()) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          if (!Arrays.equals(record.value(), sent.get(seen++))) {
            throw new IllegalStateException("changed on the way: " + record);
          }
        }
      }
    }
    System.out.println(seen);
  }

  /** A zero, a schema's id in four bytes, and the record. */
  private static byte[] order(Random random) throws IOException {
    byte[] body = new byte[random.nextInt(2000)];
    random.nextBytes(body);
    var order = new GenericRecordBuilder(ORDER);
    order.set("id", random.nextLong()).set("body", ByteBuffer.wrap(body));
    var out = new ByteArrayOutputStream();
    out.write(ByteBuffer.allocate(5).put((byte) 0).putInt(random.nextInt()).array());
    var encoder = EncoderFactory.get().directBinaryEncoder(out, null);
    new GenericDatumWriter<>(ORDER).write(order.build(), encoder);
    return out.toByteArray();
  }
}
