# Which kinds of order are there, and which kind is each? It needs no labels.
name: orders
task: clustering

features:
  topic: orders.features
  fields:
    channel: category
    amount: number
    items: number

models:
  clustream: # or adaptive_kmeans, which chooses the number of clusters
    use: clustream
    with: {n_clusters: 4}

clusters: {every: 10m} # publish them to orders.clusters

# Labels, if some come, only score the clusters:
# labels: {topic: orders.labels, field: segment, wait: 7d}

kafka:
  bootstrap.servers: 127.0.0.1:9092
