package e2e

import (
	"flag"
	"log"
	"strings"
	"testing"

	"penstock/e2e/harness"
)

var suite *harness.Suite

// shortScenarios is what -short runs: for each feature, the scenarios in which the most goroutines meet.
// CI gives these to the race detector, and runs all scenarios on real Kafka.
var shortScenarios = []string{
	"RecordsArrive", "Drain", "Reload", "ProxiesSeeEachOther", "AJobWritesEachRecordOnce", "EveryOperationAnswers",
	"LeaseAdmitsOne", "LeaseOfAKilledProxy", "ClaimOutlives",
	"ExclusiveGroupAdmitsOneOfARaceAnd", "AConsumerOverHTTP", "ARunningGroupIsReset",
	"EveryClientSharesAQueue", "AQueueIsConsumedOverHTTP", "AQueueIsCreated",
	"StreamsGoOutWhole", "RoutesShareAProducer", "RulesBind", "AvroAndProtobufAreInspected",
	"Tables(GiveEachKey|LoseAndRepeat|GainAndLose|OnDisk|AreWatched)", "ADefinitionChanges",
	"AConsumerPassesMarkers", ".*Filter",
}

func TestMain(m *testing.M) {
	flag.Parse()
	if run := flag.Lookup("test.run").Value; testing.Short() && run.String() == "" {
		_ = run.Set("^Test(" + strings.Join(shortScenarios, "|") + ")") // a string flag takes any text
	}
	var err error
	if suite, err = harness.NewSuite(realKafka); err != nil {
		log.Fatal(err)
	}
	defer suite.Close()
	m.Run()
}
