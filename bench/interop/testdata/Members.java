import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Members BROKERS GROUP TOPIC runs group members that have the Java client's default settings.
 * It reads the commands "classic NAME", "consumer NAME" (KIP-848), "share NAME" and "stop NAME".
 * It prints "NAME PARTITION OFFSET" for each record, and "NAME" when a member has left.
 */
public class Members {
    static final Duration POLL = Duration.ofMillis(100);
    static final Set<String> running = ConcurrentHashMap.newKeySet();

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var commands = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = commands.readLine()) != null; ) {
            String verb = line.split(" ")[0], name = line.split(" ")[1];
            if (verb.equals("stop")) {
                running.remove(name);
                continue;
            }
            var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", args[0], "group.id", args[1],
                "key.deserializer", ByteArrayDeserializer.class, "value.deserializer", ByteArrayDeserializer.class));
            if (verb.equals("consumer")) {
                settings.put("group.protocol", verb);
            }
            running.add(name);
            new Thread(() -> {
                if (verb.equals("share")) {
                    share(name, settings, args[2]);
                } else {
                    consume(name, settings, args[2]);
                }
                System.out.println(name);
            }).start();
        }
        running.clear();
    }

    static void consume(String name, Map<String, Object> settings, String topic) {
        try (var consumer = new KafkaConsumer<byte[], byte[]>(settings)) {
            consumer.subscribe(List.of(topic));
            while (running.contains(name)) {
                print(name, consumer.poll(POLL));
            }
        }
    }

    static void share(String name, Map<String, Object> settings, String topic) {
        try (var consumer = new KafkaShareConsumer<byte[], byte[]>(settings)) {
            consumer.subscribe(List.of(topic));
            while (running.contains(name)) {
                print(name, consumer.poll(POLL));
            }
            consumer.commitSync();
        }
    }

    static void print(String name, ConsumerRecords<byte[], byte[]> records) {
        records.forEach(r -> System.out.println(name + " " + r.partition() + " " + r.offset()));
    }
}
