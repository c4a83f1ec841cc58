# A web application: three servers with probes, limits and no privileges, behind one address.
# Edit the page, and it changes without a restart. Edit the template, and it rolls out without dropping a request.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-pages
data:
  index.html: |
    <h1>Hello from minilet</h1>
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  # type: NodePort # would serve it to other machines too
  selector:
    app: web
  ports:
    - port: 80
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels:
      app: web
  template:
    metadata:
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
          command: [sh, -c, "trap 'sleep 1; exit' TERM; httpd -f -v -p 8080 -h /www & wait $!"] # Open requests get a second.
          ports:
            - name: http
              containerPort: 8080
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
