import java.math.BigDecimal;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.ExceptionUtils;

/** Runs a JSON list of statements in batch mode, and writes a JSON list of their results to a second file. */
public class FlinkRows {
  public static void main(String[] args) throws Exception {
    var conf = new Configuration();
    for (var key : new String[] {"rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"}) {
      conf.setString(key, "127.0.0.1");
    }
    conf.setString("parallelism.default", "1");
    conf.setString("restart-strategy.type", "none");
    conf.setString("table.local-time-zone", "UTC");
    var tables = TableEnvironment.create(EnvironmentSettings.newInstance().inBatchMode().withConfiguration(conf).build());

    var json = new ObjectMapper();
    var results = new ArrayList<Object>();
    for (var statement : json.readValue(Files.readString(Path.of(args[0])), String[].class)) {
      try {
        var result = tables.executeSql(statement);
        var rows = new ArrayList<Object>();
        result.collect().forEachRemaining(row -> rows.add(plain(row)));
        var columns = result.getResolvedSchema().getColumnDataTypes().stream();
        var types = columns.map(type -> type.getLogicalType().getTypeRoot().name()).toList();
        results.add(Map.of("types", types, "rows", rows));
      } catch (Exception | AssertionError failure) {
        results.add(Map.of("error", ExceptionUtils.stringifyException(failure)));
      }
    }
    Files.writeString(Path.of(args[1]), json.writeValueAsString(results));
    System.exit(0);
  }

  private static Object plain(Object value) {
    if (value instanceof Row row) {
      var members = new LinkedHashMap<String, Object>();
      row.getFieldNames(true).forEach(name -> members.put(name, plain(row.getField(name))));
      return members;
    } else if (value instanceof Map<?, ?> map) {
      var entries = new LinkedHashMap<String, Object>();
      map.forEach((key, entry) -> entries.put(key.toString(), plain(entry)));
      return entries;
    } else if (value instanceof Object[] elements) {
      return Arrays.stream(elements).map(FlinkRows::plain).toList();
    } else if (value instanceof List<?> elements) {
      return elements.stream().map(FlinkRows::plain).toList();
    } else if (value instanceof BigDecimal number) {
      return number.toPlainString();
    }
    return value == null || value instanceof Number || value instanceof Boolean ? value : value.toString();
  }
}
