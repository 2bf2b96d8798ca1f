import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.QuotaUsage;
import org.apache.hadoop.hdfs.web.WebHdfsFileSystem;

/**
 * Makes the calls about snapshots and quotas that `hadoop fs` has no command for. Its argument is
 * the URL of a directory that holds a file named old.
 */
final class Admin {
  private Admin() {}

  public static void main(String[] arguments) throws Exception {
    Path dir = new Path(arguments[0]);
    WebHdfsFileSystem fs = (WebHdfsFileSystem) dir.getFileSystem(new Configuration());
    fs.allowSnapshot(dir);
    System.out.println("snapshottable " + fs.getFileStatus(dir).isSnapshotEnabled());
    fs.createSnapshot(dir, "one");
    fs.rename(new Path(dir, "old"), new Path(dir, "new"));
    TreeSet<String> changes = new TreeSet<>();
    fs.getSnapshotDiffReport(dir, "one", "").getDiffList().forEach(d -> changes.add(d.toString()));
    System.out.println(changes);
    System.out.println(fs.getSnapshotListing(dir)[0].getFullPath());
    var volume = fs.getSnapshottableDirectoryList()[1];
    System.out.println(volume.getFullPath() + " " + volume.getSnapshotNumber());
    fs.setQuota(dir, 10, 8);
    QuotaUsage usage = fs.getQuotaUsage(dir);
    System.out.printf(
        "%d of %d, %d of %d%n",
        usage.getFileAndDirectoryCount(),
        usage.getQuota(),
        usage.getSpaceConsumed(),
        usage.getSpaceQuota());
  }
}
