import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.JsonByteArray;
import io.debezium.engine.format.SerializationFormat;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.util.LinkedHashMap;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

/**
 * Changes rows in a new PostgreSQL database, and saves the records that Debezium's embedded engine makes of them.
 * Arguments: PostgreSQL's port, the file to write, and then settings of the engine as name=value.
 */
public class Capture {
    static final String TABLES = """
        CREATE TABLE orders (id bigint PRIMARY KEY, customer text NOT NULL, total numeric(10,2), placed timestamptz);
        CREATE TABLE lines (order_id bigint, line int, item text, PRIMARY KEY (order_id, line));
        ALTER TABLE lines REPLICA IDENTITY FULL;
        CREATE TABLE last (id int PRIMARY KEY);
        INSERT INTO orders VALUES (41, 'Ann', 5.00, '2026-03-01T14:30:00Z');
        """;
    static final String[] CHANGES = {
        "INSERT INTO orders VALUES (42, 'Bo', 19.99, '2026-03-02T09:00:00Z')",
        "UPDATE orders SET customer = 'Bö' WHERE id = 42",
        "DELETE FROM orders WHERE id = 42",
        "TRUNCATE orders",
        "INSERT INTO lines VALUES (42, 1, 'tea')",
        "UPDATE lines SET item = 'coffee'",
        "DELETE FROM lines",
        "INSERT INTO last VALUES (1)",
    };

    public static void main(String[] args) throws Exception {
        String url = "jdbc:postgresql://127.0.0.1:" + args[0] + "/";
        try (Connection admin = DriverManager.getConnection(url + "postgres", "postgres", "")) {
            admin.createStatement().execute("DROP DATABASE IF EXISTS shop");
            admin.createStatement().execute("CREATE DATABASE shop");
        }
        Connection db = DriverManager.getConnection(url + "shop", "postgres", "");
        db.createStatement().execute(TABLES);

        Properties settings = new Properties();
        settings.put("name", "capture");
        settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.put("database.hostname", "127.0.0.1");
        settings.put("database.port", args[0]);
        settings.put("database.user", "postgres");
        settings.put("database.dbname", "shop");
        settings.put("plugin.name", "pgoutput");
        settings.put("topic.prefix", "shop");
        settings.put("skipped.operations", "none"); // Truncates are left out by default.
        for (int i = 2; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            settings.put(setting[0], setting[1]);
        }

        StringBuilder lines = new StringBuilder();
        CountDownLatch snapshot = new CountDownLatch(1), finished = new CountDownLatch(1);
        Class<? extends SerializationFormat<byte[]>> format = JsonByteArray.class;
        DebeziumEngine<ChangeEvent<byte[], byte[]>> engine = DebeziumEngine.create(format).using(settings).notifying(event -> {
            if (event.destination().endsWith(".last")) {
                finished.countDown();
                return;
            }
            var record = new LinkedHashMap<String, String>();
            record.put("topic", event.destination());
            record.put("key", text(event.key()));
            record.put("value", text(event.value()));
            lines.append(new ObjectMapper().valueToTree(record).toString()).append('\n');
            snapshot.countDown();
        }).build();
        new Thread(engine).start();

        await(snapshot);
        for (String change : CHANGES) {
            db.createStatement().execute(change);
        }
        await(finished);
        engine.close();
        Files.writeString(Path.of(args[1]), lines);
        System.exit(0);
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }

    static void await(CountDownLatch event) throws InterruptedException {
        if (!event.await(2, TimeUnit.MINUTES)) {
            System.err.println("the engine's records did not come");
            System.exit(1);
        }
    }
}
