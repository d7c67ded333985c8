package realkafka

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// DefaultVersion is the Kafka release that runs when none is named.
const DefaultVersion = "4.4.0"

const pom = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>keyweir</groupId><artifactId>kafka</artifactId><version>0</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>%[1]s</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>%[1]s</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
`

var releaseNumber = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

func parseVersion(version string) (string, error) {
	version = cmp.Or(strings.TrimSpace(version), DefaultVersion)
	if !releaseNumber.MatchString(version) {
		return "", fmt.Errorf("realkafka: version %q is not a Kafka release number such as %s", version, DefaultVersion)
	}
	return version, nil
}

// Classpath returns a Java classpath with the broker, tools and clients of a
// Kafka release, or of [DefaultVersion] if version is empty. The first call for
// a release fetches it with mvn into the user's cache directory. Any number of
// processes may call it at once.
func Classpath(ctx context.Context, version string) (string, error) {
	version, err := parseVersion(version)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("realkafka: %w", err)
	}
	dir := filepath.Join(cache, "keyweir", "kafka-"+version)
	if !holdsRelease(dir, version) {
		if err := fetch(ctx, dir, version); err != nil {
			return "", fmt.Errorf("realkafka: fetch Kafka %s: %w", version, err)
		}
	}
	return filepath.Join(dir, "*"), nil
}

func holdsRelease(dir, version string) bool {
	_, err := os.Stat(filepath.Join(dir, "kafka_2.13-"+version+".jar"))
	return err == nil
}

// fetch makes dir appear whole or not at all, by renaming a finished download.
func fetch(ctx context.Context, dir, version string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	stage, err := os.MkdirTemp(filepath.Dir(dir), "fetch-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(stage) }()
	if err := os.WriteFile(filepath.Join(stage, "pom.xml"), fmt.Appendf(nil, pom, version), 0o600); err != nil {
		return err
	}

	// Maven 3.8 does not lock its local repository, so each fetch has its own.
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "--strict-checksums",
		"-Dmaven.repo.local=repository", "-DincludeScope=runtime", "-DoutputDirectory=jars",
		"org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies")
	mvn.Dir = stage
	DieWithParent(mvn)
	if out, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("mvn: %w\n%s", cmp.Or(ctx.Err(), err), tail(out))
	}

	// The rename fails if another caller finished first, and its copy is as good.
	if err := os.Rename(filepath.Join(stage, "jars"), dir); err != nil && !holdsRelease(dir, version) {
		return err
	}
	return nil
}
