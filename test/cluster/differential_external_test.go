//go:build cluster

package cluster

import "net/http"

// externalNames tries what may stand beside one, and the way to that type and back.
func (c *comparison) externalNames() {
	const all, alias = "/api/v1/namespaces/default/services", "type: ExternalName, externalName: db.example.com"
	service := func(fields string) string {
		return "{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {" + fields + "}}"
	}
	for _, fields := range []string{
		alias, alias + ".", alias + ":80", "type: ExternalName", "type: ExternalName, externalName: 192.0.2.1", "externalName: db.example.com, ports: [{port: 80}]",
		alias + ", ports: [{port: 80}]", alias + ", ports: [{port: 80, nodePort: 30080}]", alias + ", selector: {app: web}", alias + ", sessionAffinity: ClientIP",
		alias + ", clusterIP: None", alias + ", clusterIP: 10.96.0.7", alias + ", ipFamilies: [IPv4]", alias + ", ipFamilyPolicy: SingleStack",
		alias + ", internalTrafficPolicy: Local", alias + ", externalTrafficPolicy: Local", alias + ", externalIPs: [192.0.2.1]",
	} {
		c.call("create "+fields, post(all+"?dryRun=All", service(fields)))
	}
	c.expect(http.StatusCreated, post(all, service("type: NodePort, ports: [{port: 80}]")))
	for _, fields := range []string{alias, "type: ClusterIP, externalName: null"} {
		c.expect(http.StatusOK, apiCall{http.MethodPatch, all + "/alias", mergePatchType, toJSON(parseDocument("{spec: {" + fields + "}}"))})
	}
	c.expect(http.StatusOK, apiCall{method: http.MethodDelete, path: all + "/alias"})
}
