# A web server with probes, limits and no privileges. Edit the page: it changes without a restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-pages
data:
  index.html: |
    <h1>Hello from minilet</h1>
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels:
    app: web
spec:
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: httpd
      image: minilet.test/example:1
      command: [sh, -c, "trap exit TERM; httpd -f -v -p 8080 -h /www & wait $!"]
      ports:
        - name: http
          containerPort: 8080
          # hostPort: 8080 # serves it on the host's addresses too
      readinessProbe:
        httpGet:
          path: /
          port: http
        periodSeconds: 2
      livenessProbe:
        tcpSocket:
          port: http
        initialDelaySeconds: 5
      resources:
        requests:
          cpu: 50m
          memory: 16Mi
        limits:
          memory: 64Mi
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: pages
          mountPath: /www
  volumes:
    - name: pages
      configMap:
        name: web-pages
