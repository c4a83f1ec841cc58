package ipfamily

import (
	"net/netip"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestAtMostOneValueOfEachFamilyIsRead(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "",
		"10.0.0.0/8":                     "10.0.0.0/8",
		"FD00:0::/64, 10.0.0.0/8":        "fd00::/64,10.0.0.0/8",
		"10.0.0.0/8,11.0.0.0/8":          "one of IPv4 and one of IPv6",
		"10.0.0.0/8,fd00::/64,fd01::/64": "one of IPv4 and one of IPv6",
		"10.0.0.0/8,":                    "no '/'",
		"10.0.0.0/8,::ffff:11.0.0.0/104": "plain IPv4 or IPv6",
	} {
		var read Prefixes
		if err := read.UnmarshalText([]byte(text)); err == nil && read.String() != want || err != nil && (want == "" || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %s, %v; want %s", text, read, err, want)
		}
	}
}

func TestValueOfAFamilyIsFoundInEitherPlace(t *testing.T) {
	four, six := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")
	if both := (Addrs{six, four}); both.Of(v1.IPv4Protocol) != four || both.Of(v1.IPv6Protocol) != six || both.Primary() != six {
		t.Errorf("%s is not read back", both)
	}
	if (Addrs{four}).Of(v1.IPv6Protocol).IsValid() || (Prefixes{}).Primary().IsValid() {
		t.Error("a value that is not there is valid")
	}
}
