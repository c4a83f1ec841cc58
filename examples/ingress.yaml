# Two applications behind one Ingress, and a policy that keeps other pods away from one of them.
# Try: curl blog.localhost, and curl wiki.localhost. The Ingress opens port 80, to other machines too.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: sites
spec:
  # With hosts of your own and --acme-email, this gets them a certificate:
  # tls:
  #   - hosts: [blog.example.com, wiki.example.com]
  #     secretName: sites-tls
  rules:
    - host: blog.localhost
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: blog, port: {name: http}}
    - host: wiki.localhost
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: wiki, port: {name: http}}
---
# Of the pods, only the blog may call the wiki. The Ingress calls from the node, which a policy never keeps out.
#   minilet exec blog -- wget -qO- http://wiki              answers
#   minilet exec hello -- timeout 2 wget -qO- http://wiki   does not
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: wiki
spec:
  podSelector:
    matchLabels:
      app: wiki
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app: blog
      ports:
        - port: http
---
apiVersion: v1
kind: Service
metadata:
  name: blog
spec:
  selector:
    app: blog
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: v1
kind: Pod
metadata:
  name: blog
  labels:
    app: blog
spec:
  containers:
    - name: httpd
      image: minilet.test/example:1
      command: [sh, -c, "trap exit TERM; mkdir -p /www; echo 'This is the blog' >/www/index.html; httpd -f -p 8080 -h /www & wait"]
      ports:
        - name: http
          containerPort: 8080
      readinessProbe:
        tcpSocket:
          port: http
---
apiVersion: v1
kind: Service
metadata:
  name: wiki
spec:
  selector:
    app: wiki
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: v1
kind: Pod
metadata:
  name: wiki
  labels:
    app: wiki
spec:
  containers:
    - name: httpd
      image: minilet.test/example:1
      command: [sh, -c, "trap exit TERM; mkdir -p /www; echo 'This is the wiki' >/www/index.html; httpd -f -p 8080 -h /www & wait"]
      ports:
        - name: http
          containerPort: 8080
      readinessProbe:
        tcpSocket:
          port: http
