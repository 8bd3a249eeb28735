<?xml version="1.0" encoding="UTF-8"?>
<!-- The site of fell.ldif, nested. -->
<g:Domains xmlns:g="http://schemas.ogf.org/glue/2008/05/spec_2.0_d42_r01">
  <AdminDomain><Services>
    <ComputingService>
      <ID>fell</ID>
      <ComputingEndpoint>
        <ID>gate</ID><URL>https://ce.fell.example:443/arex</URL><ServingState>production</ServingState>
      </ComputingEndpoint>
      <ComputingShare>
        <ID>ice</ID><MappingQueue>main</MappingQueue><MaxWallTime>7200</MaxWallTime>
        <FreeSlots>36</FreeSlots><EstimatedAverageWaitingTime>20</EstimatedAverageWaitingTime>
        <MappingPolicy><Rule>vo:ice</Rule></MappingPolicy>
      </ComputingShare>
      <ComputingShare>
        <ID>ocean</ID><MappingQueue>main</MappingQueue>
        <FreeSlots>12</FreeSlots><EstimatedAverageWaitingTime>90</EstimatedAverageWaitingTime>
        <MappingPolicy><Rule>fqan:/ocean</Rule></MappingPolicy>
      </ComputingShare>
      <ComputingManager>
        <ID>pbs</ID><ProductName>pbs</ProductName><TotalLogicalCPUs>48</TotalLogicalCPUs>
        <ExecutionEnvironment>
          <ID>nodes</ID><Platform>amd64</Platform><LogicalCPUs>12</LogicalCPUs>
          <MainMemorySize>24000</MainMemorySize><OSFamily>linux</OSFamily><ConnectivityOut>true</ConnectivityOut>
        </ExecutionEnvironment>
        <ApplicationEnvironments>
          <ApplicationEnvironment><LocalID>mpi</LocalID><AppName>MPICH</AppName></ApplicationEnvironment>
        </ApplicationEnvironments>
      </ComputingManager>
      <ToStorageService>
        <LocalID>near</LocalID><LocalPath>/store</LocalPath>
        <Associations><StorageServiceID>se.fell.example</StorageServiceID></Associations>
      </ToStorageService>
    </ComputingService>
  </Services></AdminDomain>
</g:Domains>
