defaults: [custom, _self_]

data:
  path: plant.csv
  columns:
    observations: [Level, Temperature, Demand]
    actions: [Valve, Heater]
  reward: -abs(next_Level - 120) / 4 - abs(next_Temperature - 60)
