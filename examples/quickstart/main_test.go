package main

import (
	"go/build"
	"strings"
	"testing"

	"github.com/keyweir/keyweir/keyweirtest"
)

func TestHandlesEveryEventOnTheEmbeddedBroker(t *testing.T) {
	if err := run(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
}

func TestLeavesNothingOnAGivenCluster(t *testing.T) {
	kafka := keyweirtest.Start(t)
	if err := run(t.Context(), strings.Join(kafka.Brokers, ", ")); err != nil {
		t.Fatal(err)
	}
	if kafka.Fake.TopicInfo(name) != nil || kafka.Fake.GroupInfo(name) != nil {
		t.Error("the topic or the group is still there")
	}
}

func TestIsOneFileThatAnotherModuleCanBuild(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	if len(pkg.GoFiles) != 1 || strings.Contains(strings.Join(pkg.Imports, " "), "/internal") {
		t.Errorf("its files are %v, and it imports %v", pkg.GoFiles, pkg.Imports)
	}
}
