package netpolicy

import (
	"fmt"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
)

func TestBlockIsItsRangeLessItsExceptions(t *testing.T) {
	const ones = ":ffff:ffff:ffff:ffff:ffff:ffff:ffff"
	for block, want := range map[string]string{
		"10.0.0.0/8":                           "10.0.0.0-10.255.255.255",
		"10.1.2.3/8":                           "10.0.0.0-10.255.255.255",
		"10.1.2.3/32":                          "10.1.2.3-10.1.2.3",
		"10.0.0.0/8 10.1.0.0/16":               "10.0.0.0-10.0.255.255 10.2.0.0-10.255.255.255",
		"10.0.0.0/8 10.0.0.0/16 10.255.0.0/16": "10.1.0.0-10.254.255.255",
		"10.0.0.0/8 10.2.0.0/16 10.1.0.0/16 10.1.1.0/24": "10.0.0.0-10.0.255.255 10.3.0.0-10.255.255.255",
		"10.0.0.0/8 10.0.0.0/9 10.128.0.0/9":             "",
		"0.0.0.0/0":                                      "0.0.0.0-223.255.255.255 240.0.0.0-255.255.255.254",
		"0.0.0.0/0 128.0.0.0/1":                          "0.0.0.0-127.255.255.255",
		"224.0.0.0/4":                                    "224.0.0.0-239.255.255.255",
		"224.0.0.251/32":                                 "224.0.0.251-224.0.0.251",
		"::/0":                                           "::-fe7f" + ones + " fec0::-feff" + ones,
		"ff00::/8":                                       "ff00::-ffff" + ones,
	} {
		words := strings.Fields(block)
		ranges, err := rangesOf(&networkingv1.IPBlock{CIDR: words[0], Except: words[1:]})
		var got []string
		for _, r := range ranges {
			got = append(got, fmt.Sprintf("%s-%s", r.first, r.last))
		}
		if strings.Join(got, " ") != want || err != nil {
			t.Errorf("%s is %v, %v; want %s", block, got, err, want)
		}
	}
}
