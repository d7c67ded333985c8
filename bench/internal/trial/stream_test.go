package trial

import "testing"

func TestCrowdHasItsShareOfTheRecordsOnAllOfItsKeys(t *testing.T) {
	s := NewStream(Data{Records: 6 + 1000, Partitions: 6, Keys: 180, CrowdKeys: 80, CrowdEvery: 10})
	records, keys := 0, map[uint32]bool{}
	for id := range s.Records {
		if s.Event(id).Marks&markCrowd != 0 {
			records, keys[s.Key(id)] = records+1, true
		}
	}
	if records != 100 || len(keys) != 80 {
		t.Errorf("the crowd has %d records on %d keys, want 100 on 80", records, len(keys))
	}
}

func TestFloodComesFirstAndTheRestIsAHundredOtherTenants(t *testing.T) {
	s := NewStream(Data{Records: 6 + 500 + 2000, Partitions: 6, Keys: 1500, FloodKeys: 500})
	others := map[string]bool{}
	for id := range s.Records {
		tenant, inFlood := s.Tenant(s.Key(id)), id >= 6 && id < 506
		if inFlood != (tenant == "flood") || inFlood && s.Event(id).Seq != 0 {
			t.Fatalf("record %d is %+v, of tenant %q", id, s.Event(id), tenant)
		}
		if !inFlood {
			others[tenant] = true
		}
	}
	if len(others) != 100 {
		t.Errorf("there are %d other tenants", len(others))
	}
}
