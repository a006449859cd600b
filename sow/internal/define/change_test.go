package define

import "testing"

func TestARevisionSaysHowItsRowsWereMade(t *testing.T) {
	tables, err := Compile([]Definition{{Name: "t", Source: "orders", Key: []string{"/id"}, Version: "/v"}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for previous, want := range map[string]Change{
		"": {Key: true, Version: true},
		"v1 source=orders key=[/id] version=[/v] rebuild=R7": {Source: "orders", HadVersion: true},
		"v1 source=orders key=[/id] rebuild=R7":              {Source: "orders", Version: true},
		"v1 source=orders-* key=[/id] version=[/v]":          {Source: "orders-*", Glob: true, HadVersion: true},
		"v1 source=orders key=[/id] format=avro":             {Source: "orders", Key: true, Version: true},
		"v1 source=orders key=[] format=avro":                {Source: "orders", Key: true, Version: true, HadOwnKeys: true},
		"v1 source=orders key=[] key_format=json":            {Source: "orders", Key: true, Version: true},
		`v1 source=orders key=[] "n"=[COUNT(*)] on=0a4a`:     {Source: "orders", Key: true, Version: true, FromView: true},
		"v1 source=orders key=[] format=avro on=0a4a":        {Source: "orders", Key: true, Version: true, FromView: true},
	} {
		if got := tables[0].ChangeFrom(previous); got != want {
			t.Errorf("from %q: got %+v, want %+v", previous, got, want)
		}
	}
}
