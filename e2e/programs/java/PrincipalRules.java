import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.kafka.common.security.ssl.SslPrincipalMapper;

/**
 * Applies Kafka's own principal mapping. Each line of input is rules and a subject, in hex with a
 * colon between. Each line of output is "name:" and the name in hex, "unmatched", or "invalid".
 */
final class PrincipalRules {
  private static final HexFormat HEX = HexFormat.of();

  private PrincipalRules() {}

  public static void main(String[] args) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var output = new StringBuilder();
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] fields = line.split(":", -1);
      output.append(apply(decode(fields[0]), decode(fields[1]))).append('\n');
    }
    System.out.print(output);
  }

  private static String apply(String rules, String subject) {
    try {
      String name = SslPrincipalMapper.fromRules(rules).getName(subject);
      return "name:" + HEX.formatHex(name.getBytes(StandardCharsets.UTF_8));
    } catch (IOException e) {
      return "unmatched";
    } catch (IllegalArgumentException | IndexOutOfBoundsException e) {
      return "invalid";
    }
  }

  private static String decode(String hex) {
    return new String(HEX.parseHex(hex), StandardCharsets.UTF_8);
  }
}
