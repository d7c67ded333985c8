import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/**
 * Keys BROKERS TOPIC FILE sends one record for each line of the file, keyed as a Java service would.
 * A line is a kind of key and the parts of an ID, between tabs. It is also the record's value.
 */
public class Keys {
    public record Order(String tenant, long order) {}

    interface Parser<K> {
        K parse(String[] fields) throws Exception;
    }

    static String brokers, topic;
    static List<String> lines;

    public static void main(String[] args) throws Exception {
        brokers = args[0];
        topic = args[1];
        lines = Files.readAllLines(Path.of(args[2]));
        var json = new ObjectMapper();
        send("string", new StringSerializer(), f -> f[1]);
        send("int32", new IntegerSerializer(), f -> Integer.valueOf(f[1]));
        send("int64", new LongSerializer(), f -> Long.valueOf(f[1]));
        send("decimal", new StringSerializer(), f -> Long.toString(Long.parseLong(f[1])));
        send("uuid", new UUIDSerializer(), f -> new UUID(Long.parseLong(f[1]), Long.parseLong(f[2])));
        send("json", new StringSerializer(), f -> json.writeValueAsString(new Order(f[1], Long.parseLong(f[2]))));
        send("custom", new ByteArraySerializer(), f -> {
            byte[] tenant = f[1].getBytes(StandardCharsets.UTF_8);
            return ByteBuffer.allocate(8 + tenant.length).putLong(Long.parseLong(f[2])).put(tenant).array();
        });
    }

    static <K> void send(String kind, Serializer<K> keys, Parser<K> parser) throws Exception {
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", brokers), keys, new StringSerializer())) {
            for (String line : lines) {
                if (line.startsWith(kind + "\t")) {
                    producer.send(new ProducerRecord<>(topic, parser.parse(line.split("\t")), line), (written, error) -> {
                        if (error != null) {
                            error.printStackTrace();
                            Runtime.getRuntime().halt(1);
                        }
                    });
                }
            }
        }
    }
}
