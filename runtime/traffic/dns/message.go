package dns

import (
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const (
	headerSize = 12
	// udpSize is what the server offers to take, from clients and upstreams. It needs no fragments on any IPv6 path.
	udpSize = 1232
)

// A question is all of a query that its answer depends on.
type question struct {
	name              string // in lower case, with the final dot
	qtype             uint16
	dnssec, unchecked bool // the DO and CD bits
}

// An answer is a response without what depends on the client. Its records belong to whoever has it.
type answer struct {
	source                         source
	rcode                          int
	records, authority, additional []dns.RR
	authoritative                  bool // about the question's own name
	authentic                      bool // an upstream has validated it
}

func (a answer) all() []dns.RR { return slices.Concat(a.records, a.authority, a.additional) }

// followedBy completes a chain of aliases, which may be empty, with the answer about its last target.
func (a answer) followedBy(next answer) answer {
	if len(a.records) > 0 && next.rcode != dns.RcodeServerFailure {
		next.records, next.authoritative, next.authentic = append(a.records, next.records...), a.authoritative, false
	}
	return next
}

// A request is a client's message.
type request struct {
	dns.Msg
	edns *dns.OPT // nil if the client has none
}

// parseRequest returns the response code for a request that cannot be answered, and no request if not even that is due.
func parseRequest(packet []byte) (r *request, rcode int) {
	r = new(request)
	err := r.Unpack(packet)
	if len(packet) < headerSize || r.Response {
		return nil, 0
	}
	r.edns = r.IsEdns0()
	switch {
	case r.Opcode != dns.OpcodeQuery:
		return r, dns.RcodeNotImplemented
	case err != nil || len(r.Question) != 1:
		r.Question = nil
		return r, dns.RcodeFormatError
	case r.edns != nil && r.edns.Version() != 0:
		return r, dns.RcodeBadVers
	}
	if q := r.Question[0]; q.Qclass != dns.ClassINET || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		return r, dns.RcodeRefused
	}
	return r, dns.RcodeSuccess
}

func (r *request) question() question {
	return question{strings.ToLower(r.Question[0].Name), r.Question[0].Qtype, r.wantsDNSSEC(), r.CheckingDisabled}
}

func (r *request) wantsDNSSEC() bool { return r.edns != nil && r.edns.Do() }

// offered is the size of the longest datagram that the client takes.
func (r *request) offered() int {
	if r.edns == nil {
		return dns.MinMsgSize
	}
	return max(int(r.edns.UDPSize()), dns.MinMsgSize)
}

// pack returns the response and its code. A truncated one has as many records as fit, for clients that know no TCP.
func (r *request) pack(a answer, limit int) (response []byte, rcode int) {
	m := dns.Msg{Answer: a.records, Ns: a.authority, Extra: a.additional}
	m.SetRcode(&r.Msg, a.rcode)
	m.Authoritative, m.RecursionAvailable = a.authoritative, true
	m.AuthenticatedData = a.authentic && (r.AuthenticatedData || r.wantsDNSSEC())
	for _, record := range m.Answer {
		// Some clients vary the case of a name, and expect it back.
		if header, asked := record.Header(), m.Question[0].Name; strings.EqualFold(header.Name, asked) {
			header.Name = asked
		}
	}
	if r.edns != nil {
		m.SetEdns0(udpSize, r.wantsDNSSEC())
	}
	m.Truncate(limit)
	response, err := m.Pack()
	if err != nil { // Kubernetes allows names that DNS does not, such as an externalName with a label of 64 bytes
		m.Rcode, m.Answer, m.Ns, m.Extra = dns.RcodeServerFailure, nil, nil, nil
		response, _ = m.Pack() // all that is left has been unpacked
	}
	return response, m.Rcode
}
