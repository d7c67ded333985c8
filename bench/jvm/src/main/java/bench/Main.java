package bench;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;

/** Answers the referee's requests, one line of JSON each, for any number of trials. */
public final class Main {
  /** One member of a group, which runs until it is told to stop, then commits and leaves. */
  interface Peer {
    void run(Job job, Handler handler, CountDownLatch stop) throws Exception;
  }

  private record Member(Thread thread, CountDownLatch stop) {}

  private final Map<Integer, Member> members = new HashMap<>();
  private Job job;
  private Ledger ledger;

  public static void main(String[] args) throws Exception {
    var main = new Main();
    var json = new ObjectMapper();
    var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try {
      for (String line; (line = requests.readLine()) != null; ) {
        main.answer(json.readTree(line));
        System.out.println("{\"CPU\":" + system.getProcessCpuTime() + "}");
      }
    } catch (Exception e) {
      fail(e);
    }
    System.exit(0);
  }

  private void answer(JsonNode request) throws Exception {
    int number = request.path("Member").asInt();
    switch (request.path("Op").asText()) {
      case "open" -> {
        job = new Job(request.get("Job"));
        ledger = new Ledger(request.get("Job").get("Ledger"));
      }
      case "start" -> start(number);
      case "stop" -> {
        Member member = members.remove(number);
        member.stop.countDown();
        member.thread.join();
      }
      case "stop-all" -> {
        members.values().forEach(member -> member.stop.countDown());
        for (Member member : members.values()) {
          member.thread.join();
        }
        members.clear();
        System.gc(); // now, and not during someone's turn
      }
      case "mark", "weigh" -> {}
      default -> throw new IllegalArgumentException("unknown request " + request);
    }
  }

  private void start(int number) {
    Peer peer =
        switch (job.contestant) {
          case "parallel-consumer" -> new ParallelConsumerPeer();
          case "spring" -> new SpringPeer();
          case "kafka-streams" -> new StreamsPeer();
          case "java-share" -> new SharePeer();
          default -> throw new IllegalArgumentException("unknown contestant " + job.contestant);
        };
    var handler = new Handler(job, ledger, number);
    var stop = new CountDownLatch(1);
    var thread =
        new Thread(
            () -> {
              try {
                peer.run(job, handler, stop);
              } catch (Throwable e) {
                fail(e);
              }
            });
    members.put(number, new Member(thread, stop));
    thread.start();
  }

  private static void fail(Throwable e) {
    e.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}
