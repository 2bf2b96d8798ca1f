<?xml version="1.0" encoding="UTF-8"?>
<!-- Only names the jars of Hadoop's client, for scripts/interop to fetch. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>com.github.steadfs</groupId>
  <artifactId>interop</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-api</artifactId>
      <version>3.4.2</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-runtime</artifactId>
      <version>3.4.2</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${project.basedir}/../bin/interop/java</directory>
    <plugins>
      <plugin>
        <!-- The dependency plugin would bring some 250 files of its own. -->
        <artifactId>maven-antrun-plugin</artifactId>
        <version>3.1.0</version>
        <configuration>
          <target>
            <copy todir="${project.build.directory}/jars" flatten="true">
              <restrict>
                <path refid="maven.runtime.classpath"/>
                <name name="*.jar"/>
              </restrict>
            </copy>
          </target>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
