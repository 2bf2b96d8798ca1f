import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Arrays;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.util.ToolRunner;

/**
 * Runs many `hadoop fs` commands for the price of one JVM. Each line of input holds, between tabs,
 * a command's standard input, its standard output and its arguments. The answer is its exit code.
 */
final class Shell {
  private Shell() {}

  public static void main(String[] unused) throws Exception {
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    PrintStream answers = System.out;
    for (String line = commands.readLine(); line != null; line = commands.readLine()) {
      String[] words = line.split("\t");
      int code;
      try (InputStream in = new FileInputStream(words[0]);
          PrintStream out = new PrintStream(words[1], UTF_8)) {
        System.setIn(in);
        System.setOut(out);
        System.setErr(out);
        String[] arguments = Arrays.copyOfRange(words, 2, words.length);
        code = ToolRunner.run(new Configuration(), new FsShell(), arguments);
      }
      answers.println(code);
    }
  }
}
