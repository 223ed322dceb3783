# Will a flight out of New York arrive 15 minutes late? The answer comes hours after the question.
name: flights
task: binary

features:
  topic: flights.features
  time_field: timestamp
  fields:
    carrier: category
    origin: category
    dest: category
    weekday: category
    sched_dep_minute: number
    distance: number

labels:
  topic: flights.labels
  field: target
  time_field: label_time
  wait: 36h

models:
  portfolio: portfolio # the default: several compiled learners
  river_logistic:
    - use: river.preprocessing.StandardScaler
    - use: river.linear_model.LogisticRegression

kafka:
  bootstrap.servers: 127.0.0.1:9092
