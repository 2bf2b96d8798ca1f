import java.net.URI;
import java.security.PrivilegedExceptionAction;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.SecretManager.InvalidToken;
import org.apache.hadoop.security.token.Token;

/**
 * Does with a delegation token what a job's submitter, task and resource manager do. Only the
 * submitter has a certificate. Its argument is the URL of a file for the task to make.
 */
final class Job {
  private Job() {}

  public static void main(String[] arguments) throws Exception {
    URI file = new URI(arguments[0]);
    Configuration plain = new Configuration();
    Configuration certified = new Configuration();
    certified.set("hadoop.ssl.client.conf", "ssl-certified.xml");
    certified.setBoolean("hadoop.ssl.require.client.cert", true);

    Credentials credentials = new Credentials();
    Token<?> token =
        FileSystem.newInstance(file, certified).addDelegationTokens("yarn", credentials)[0];
    System.out.println("got " + token.getKind());

    UserGroupInformation task = UserGroupInformation.createRemoteUser("task");
    task.addCredentials(credentials);
    PrivilegedExceptionAction<Void> write =
        () -> {
          FileSystem.newInstance(file, plain).create(new Path(file)).close();
          return null;
        };
    task.doAs(write);
    long hours = Math.round((token.renew(plain) - System.currentTimeMillis()) / 3.6e6);
    System.out.println("renewed for " + hours + " hours");
    token.cancel(plain);
    try {
      task.doAs(write);
    } catch (InvalidToken refusal) {
      System.out.println("refused: " + refusal.getMessage());
    }
  }
}
